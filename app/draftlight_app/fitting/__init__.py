"""Fits a chat and its files to the model's context. No Qt."""

from draftlight_app.fitting.chat import Count, Fitted, fit_chat, picture_tokens, tokens_of
from draftlight_app.fitting.telling import long_wait, places, share_text, what_was_read
from draftlight_app.fitting.writing import file_block, files_of, passage_text, words_alone, write_prompt

__all__ = [
    "Count",
    "Fitted",
    "file_block",
    "files_of",
    "fit_chat",
    "long_wait",
    "passage_text",
    "picture_tokens",
    "places",
    "share_text",
    "tokens_of",
    "what_was_read",
    "words_alone",
    "write_prompt",
]
