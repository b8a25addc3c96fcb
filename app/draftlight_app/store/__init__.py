"""What Draftlight keeps between starts, and the files that go in and out. No Qt. See docs/formats.md."""

from draftlight_app.store.attachments.marks import ScanError
from draftlight_app.store.attachments.pictures import PICTURE_LIMITS, Scan, is_picture_file, read_picture
from draftlight_app.store.attachments.ranges import Extent, joined, write_ranges
from draftlight_app.store.attachments.reading import ATTACHMENT_LIMITS, MOST_FILES, read_attachment, recode
from draftlight_app.store.chats import Store
from draftlight_app.store.coverage import Coverage, FileCoverage, How
from draftlight_app.store.exporting import export_chats, export_text, timestamp
from draftlight_app.store.imports.importing import Imported, import_chats
from draftlight_app.store.pictures import AttachedPicture, pictures_in, text_in, with_pictures
from draftlight_app.store.preferences import Preferences
from draftlight_app.store.recorder import Recorder
from draftlight_app.store.records import (
    NEXT,
    SYSTEM_PROMPT,
    Attachment,
    Chat,
    Folder,
    Hit,
    Message,
    Status,
    StoreError,
    Unsent,
    prompt_content,
    prompt_messages,
)
from draftlight_app.store.steps import OPEN, Call, Outcome, Part, Step, calls_of, last_step, parts_of, words_of
from draftlight_app.store.text import ENCODINGS, decode_text, special_letters
from draftlight_app.store.tree import Removed

__all__ = [
    "ATTACHMENT_LIMITS",
    "ENCODINGS",
    "MOST_FILES",
    "NEXT",
    "OPEN",
    "PICTURE_LIMITS",
    "SYSTEM_PROMPT",
    "AttachedPicture",
    "Attachment",
    "Call",
    "Chat",
    "Coverage",
    "Extent",
    "FileCoverage",
    "Folder",
    "Hit",
    "How",
    "Imported",
    "Message",
    "Outcome",
    "Part",
    "Preferences",
    "Recorder",
    "Removed",
    "Scan",
    "ScanError",
    "Status",
    "Step",
    "Store",
    "StoreError",
    "Unsent",
    "calls_of",
    "decode_text",
    "export_chats",
    "export_text",
    "import_chats",
    "is_picture_file",
    "joined",
    "last_step",
    "parts_of",
    "pictures_in",
    "prompt_content",
    "prompt_messages",
    "read_attachment",
    "read_picture",
    "recode",
    "special_letters",
    "text_in",
    "timestamp",
    "with_pictures",
    "words_of",
    "write_ranges",
]
