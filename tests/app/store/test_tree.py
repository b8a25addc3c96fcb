import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftlight import Trace
from draftlight_app.store import Store, StoreError


def said(store, chat_id):
    return [message.content for message in store.branch(chat_id)]


def test_an_edited_reply_keeps_the_later_messages_and_the_old_version(store, fill):
    chat = fill(store)
    old = store.branch(chat.id)[1]
    store.rewrite_reply(old.id, "About tea.")
    new = store.branch(chat.id)[1]
    assert said(store, chat.id) == ["What is in it?", "About tea.", "Thanks"]
    assert (new.model, new.has_trace, len(store.search("tea"))) == ("big (edited)", False, 1)
    store.select(old.id)
    assert said(store, chat.id) == ["What is in it?", "A word about coffee.", "Thanks"]


def test_a_fork_has_the_branch_up_to_a_message_and_outlives_its_source(store, fill):
    source = store.chat(fill(store).id)
    question, reply, _ = store.branch(source.id)
    trace, fork = store.trace(reply.id), store.fork(source.id, reply.id)
    store.remove_message(question.id)
    first, second = store.branch(fork.id)
    assert (fork.title, fork.system_prompt, fork.settings) == (f"{source.title} (fork)", "Be brief.", source.settings)
    assert (first.attachments, store.trace(second.id)) == (question.attachments, trace)


def test_a_deleted_reply_leaves_the_search_and_comes_back_with_its_trace(store, fill):
    chat = fill(store)
    reply = store.branch(chat.id)[1]
    trace, removed = store.trace(reply.id), store.delete_message(reply.id)
    assert (said(store, chat.id), store.search("coffee")) == (["What is in it?", "Thanks"], [])
    store.restore_message(removed)
    assert (store.trace(reply.id), len(store.search("coffee"))) == (trace, 1)


def test_a_reply_that_is_being_written_is_neither_copied_nor_deleted(store):
    chat = store.create_chat()
    writing = store.begin_reply(chat.id, None, Trace())
    for change in (lambda: store.fork(chat.id), lambda: store.delete_message(writing.message.id)):
        with pytest.raises(StoreError, match="still being written"):
            change()
    assert len(store.chats()) == 1


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=10), st.integers(0, 20), st.integers(0, 20))
def test_deleting_takes_one_message_from_any_tree_and_undo_restores_it(parents, shown, doomed):
    with Store.temporary() as store:
        chat, ids = store.create_chat(), [None]
        for number, parent in enumerate(parents):
            ids.append(store.add_message(chat.id, ids[parent % len(ids)], str(number)).id)
        store.select(ids[1 + shown % len(parents)])
        branch, before = said(store, chat.id), [(m.id, m.parent_id) for m in store.messages(chat.id)]
        message = store.branch(chat.id)[doomed % len(branch)]
        removed = store.delete_message(message.id)
        assert said(store, chat.id)[: len(branch) - 1] == [text for text in branch if text != message.content]
        assert len(store.messages(chat.id)) == len(parents) - 1
        store.restore_message(removed)
        assert (said(store, chat.id), [(m.id, m.parent_id) for m in store.messages(chat.id)]) == (branch, before)
