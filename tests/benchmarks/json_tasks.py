"""Model-written tasks whose answer is JSON: by name, a prompt and a schema."""

TEXT, WHOLE, NUMBER, FLAG = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def some(item, least, most):
    return {"type": "array", "items": item, "minItems": least, "maxItems": most}


def one_of(*options):
    return {"type": "string", "enum": list(options)}


TASKS = {
    "contact": (
        "Extract the contact details as JSON.\n\nHi, this is Marta Oliveira, head of purchasing at Nordwind Logistics. "
        "You can reach me at marta.oliveira@nordwind.example or on +351 21 555 0147. Our office is at Rua do Carmo 12, "
        "1200-093 Lisbon, Portugal.",
        record(
            first_name=TEXT,
            last_name=TEXT,
            job_title=TEXT,
            company=TEXT,
            email=TEXT,
            phone=TEXT,
            address=record(street=TEXT, postal_code=TEXT, city=TEXT, country=TEXT),
        ),
    ),
    "invoice": (
        "Turn this invoice into JSON.\n\nInvoice 2291 from Birch Office Supply, due on 2026-03-14. 4 reams of copy "
        "paper at 6.50 each, 2 desk lamps at 31.00 each, 12 ring binders at 2.25 each. Total: 115.00 EUR. Unpaid.",
        record(
            invoice_number=WHOLE,
            vendor=TEXT,
            due_date={"type": "string", "format": "date"},
            line_items=some(record(description=TEXT, quantity=WHOLE, unit_price=NUMBER), 1, 5),
            total=NUMBER,
            currency=one_of("EUR", "USD", "GBP"),
            is_paid=FLAG,
        ),
    ),
    "ticket": (
        "Triage this support ticket, in JSON.\n\nSince yesterday's update the app closes whenever I export a report as "
        "PDF. I have tried reinstalling. We need the reports for an audit on Friday, so please hurry.",
        record(
            summary=TEXT,
            category=one_of("bug_report", "billing", "feature_request", "account_access"),
            priority=one_of("low", "medium", "high", "urgent"),
            customer_sentiment=one_of("positive", "neutral", "negative"),
            needs_human_agent=FLAG,
            suggested_reply=TEXT,
        ),
    ),
    "reviews": (
        "Rate each review, in JSON.\n\n1. The battery lasts all week, I love it.\n2. The strap broke after two days.\n"
        "3. It does what it says, nothing more.\n4. Delivery was late and the box was crushed.",
        record(
            reviews=some(
                record(
                    review_number=WHOLE,
                    sentiment=one_of("positive", "neutral", "negative"),
                    main_topic=one_of("battery", "build_quality", "delivery", "general"),
                    would_recommend=FLAG,
                ),
                4,
                4,
            )
        ),
    ),
    "meeting": (
        "Make a calendar entry in JSON.\n\nLet's hold the budget review on 2026-05-12 from 14:00 for 45 minutes, in "
        "room Aurora. Please invite Priya Nair, Tom Becker and Lena Fischer. It does not repeat.",
        record(
            title=TEXT,
            date={"type": "string", "format": "date"},
            start_time=TEXT,
            duration_minutes=WHOLE,
            location=TEXT,
            attendees=some(record(name=TEXT, is_required=FLAG), 1, 5),
            is_recurring=FLAG,
        ),
    ),
    "recipe": (
        "Write a simple recipe for pancakes, in JSON.",
        record(
            title=TEXT,
            servings=WHOLE,
            ingredients=some(record(name=TEXT, amount=NUMBER, unit=TEXT), 3, 5),
            steps=some(TEXT, 2, 4),
        ),
    ),
}
