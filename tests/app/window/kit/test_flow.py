import itertools
import random

from PySide6.QtWidgets import QLineEdit, QWidget

from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.widgets import label


def test_at_any_width_all_shows_whole_in_order_and_nothing_overlaps(qtbot):
    chance = random.Random(0)
    widgets = [label("x" * chance.randrange(1, 20)) for _ in range(9)] + [QLineEdit()]
    holder = QWidget()
    qtbot.addWidget(holder)
    holder.setLayout(flow(*widgets, margins=(3, 4, 5, 6)))
    holder.show()
    for width in range(220, 1500, 97):
        holder.resize(width, holder.heightForWidth(width))
        holder.grab()
        places = [widget.geometry() for widget in widgets]
        assert all(holder.rect().contains(place) for place in places)
        assert all(widget.width() >= widget.sizeHint().width() for widget in widgets)
        assert all(b.left() > a.right() or b.top() > a.bottom() for a, b in itertools.combinations(places, 2))
        assert places[-1].right() == width - 6  # The field takes the spare room.
