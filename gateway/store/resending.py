"""A message that is retried after it has entered the transcript is still one message.

It is stored at the view's end, where it is answered. Its earlier row becomes a copy of that one,
so searches, exports and the reading for facts meet it once.
"""

from sqlalchemy import Connection, select, update

from agent.messages import Message, replace_surrogates, text_of
from gateway.envelopes import InboxItem, Incoming
from gateway.store import rows
from gateway.store.db.database import reads
from gateway.store.db.schema import inbox, messages


def is_stored_form(message: Message, incoming: Incoming) -> bool:
    """Whether a message of the transcript was made from this one."""
    if (message.get("sender"), message.get("at")) != (incoming.identity, incoming.sent_at):
        return False
    return text_of(message).startswith(replace_surrogates(incoming.text))


@reads
def find_stored(sql: Connection, item: InboxItem) -> int | None:
    """The id of an item's message. It is 0 for a command, and None if its turn never began."""
    if not sql.scalar(select(inbox.c.stored).filter_by(id=item.id)):
        return None
    originals = rows.originals(conversation_id=item.conversation_id)
    found = sql.execute(originals.where(messages.c.created_at == item.message.sent_at)).all()
    same = [row.id for row in found if is_stored_form(rows.to_message(row), item.message)]
    return max(same, default=0)


def make_copy(sql: Connection, earlier_id: int, original_id: int) -> None:
    sql.execute(update(messages).filter_by(id=earlier_id).values(original_id=original_id))
