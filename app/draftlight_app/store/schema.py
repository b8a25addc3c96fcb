"""The tables of the chat database. docs/formats.md describes them."""

import sqlite3

from draftlight_app.store.packing import packed_prompt

PAGE_SIZE = 4096

# Step n takes a database from version n to n + 1. A released step never changes: add one.
# `recovery` tells the rows of these tables apart by their number of columns and their types.
MIGRATIONS = [
    """
    CREATE TABLE chats (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid TEXT NOT NULL UNIQUE,
        title TEXT NOT NULL,
        pinned INTEGER NOT NULL,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        deleted_by TEXT,
        settings TEXT,
        system_prompt TEXT NOT NULL
    );
    CREATE INDEX chats_in_order ON chats (pinned, updated) WHERE deleted_by IS NULL;
    CREATE INDEX chats_deleted ON chats (deleted_by) WHERE deleted_by IS NOT NULL;
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
        parent INTEGER,
        chosen INTEGER NOT NULL,
        role TEXT NOT NULL,
        status TEXT NOT NULL CHECK (status IN ('done', 'streaming', 'stopped', 'limit', 'interrupted', 'failed')),
        writer TEXT,
        created REAL NOT NULL,
        model TEXT NOT NULL,
        error TEXT NOT NULL,
        extra TEXT,
        content TEXT NOT NULL,
        thought TEXT NOT NULL
    );
    CREATE INDEX messages_by_chat ON messages (chat, parent);
    CREATE INDEX messages_streaming ON messages (writer) WHERE writer IS NOT NULL;
    CREATE TABLE attachments (
        id INTEGER PRIMARY KEY,
        message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
        name TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX attachments_by_message ON attachments (message);
    CREATE TABLE chunks (
        id INTEGER PRIMARY KEY,
        message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
        content TEXT NOT NULL,
        thought TEXT NOT NULL,
        trace BLOB NOT NULL
    );
    CREATE INDEX chunks_by_message ON chunks (message);
    CREATE TABLE unsent (chat INTEGER PRIMARY KEY, text TEXT NOT NULL, attachments TEXT NOT NULL);
    CREATE VIRTUAL TABLE title_words USING fts5 (words, prefix = '1 2 3', columnsize = 0);
    CREATE VIRTUAL TABLE message_words USING fts5 (words, prefix = '1 2 3', columnsize = 0);
    CREATE TRIGGER chat_gone AFTER DELETE ON chats BEGIN
        DELETE FROM title_words WHERE rowid = old.id;
        DELETE FROM unsent WHERE chat = old.id;
    END;
    CREATE TRIGGER message_gone AFTER DELETE ON messages BEGIN
        DELETE FROM message_words WHERE rowid = old.id;
    END;
    """,
    # The update writes the new column into the old rows, where recovery counts it.
    "ALTER TABLE attachments ADD COLUMN encoding TEXT NOT NULL DEFAULT ''; UPDATE attachments SET encoding = ''",
    """
    ALTER TABLE chats ADD COLUMN folder TEXT NOT NULL DEFAULT '';
    UPDATE chats SET folder = '';
    CREATE INDEX chats_by_folder ON chats (folder, pinned, updated) WHERE deleted_by IS NULL;
    CREATE TABLE folders (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, created REAL NOT NULL);

    ALTER TABLE unsent RENAME TO earlier;
    CREATE TABLE unsent (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat INTEGER NOT NULL,
        message INTEGER NOT NULL,
        writer TEXT,
        text TEXT NOT NULL,
        attachments TEXT NOT NULL
    );
    INSERT INTO unsent SELECT NULL, chat, 0, NULL, text, attachments FROM earlier;
    DROP TRIGGER chat_gone;
    DROP TRIGGER message_gone;
    DROP TABLE earlier;
    CREATE INDEX unsent_by_chat ON unsent (chat, message);
    CREATE TRIGGER chat_gone AFTER DELETE ON chats BEGIN
        DELETE FROM title_words WHERE rowid = old.id;
        DELETE FROM unsent WHERE chat = old.id;
    END;
    CREATE TRIGGER message_gone AFTER DELETE ON messages BEGIN
        DELETE FROM message_words WHERE rowid = old.id;
        DELETE FROM unsent WHERE chat = old.chat AND message = old.id;
    END;

    -- Ids are never used again, so a gap shows that something was deleted. A trace still names its deleted question.
    CREATE TABLE erased (id INTEGER PRIMARY KEY, chat INTEGER NOT NULL, text TEXT NOT NULL);
    INSERT INTO erased SELECT NULL, 0, '' FROM sqlite_sequence
    WHERE name = 'chats' AND seq > (SELECT count(*) FROM chats)
    OR name = 'messages' AND seq > (SELECT count(*) FROM messages);
    WITH asked AS MATERIALIZED (
        SELECT chat, parent, packed_prompt((SELECT trace FROM chunks WHERE message = messages.id ORDER BY id)) AS prompt
        FROM messages WHERE role = 'assistant'
    )
    INSERT INTO erased SELECT DISTINCT NULL, chat, prompt FROM asked
    WHERE prompt != '' AND prompt IS NOT (SELECT content FROM messages WHERE id = asked.parent)
    """,
    """
    ALTER TABLE attachments ADD COLUMN pages TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE attachments ADD COLUMN chosen_pages TEXT NOT NULL DEFAULT '';
    ALTER TABLE attachments ADD COLUMN passages INTEGER NOT NULL DEFAULT 0;
    UPDATE attachments SET passages = 0;
    ALTER TABLE messages ADD COLUMN coverage TEXT;
    UPDATE messages SET coverage = NULL
    """,
    "ALTER TABLE messages ADD COLUMN steps TEXT; UPDATE messages SET steps = NULL",
    "ALTER TABLE chats ADD COLUMN servers TEXT NOT NULL DEFAULT '[]'; UPDATE chats SET servers = '[]'",
    """
    ALTER TABLE messages ADD COLUMN pictures TEXT;
    UPDATE messages SET pictures = NULL;
    ALTER TABLE unsent ADD COLUMN pictures TEXT;
    UPDATE unsent SET pictures = NULL
    """,
]
FIRST_TABLES = ("chats", "messages", "attachments", "chunks", "unsent")
"""Every version has these."""
TABLES = (*FIRST_TABLES, "folders", "erased")


def version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection, to: int | None = None) -> None:
    """Each step happens whole or not at all."""
    connection.create_function("packed_prompt", 1, packed_prompt)
    for step in range(version(connection), len(MIGRATIONS) if to is None else to):
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {MIGRATIONS[step]}; PRAGMA user_version = {step + 1}; COMMIT")
