"""A store with a long made-up history, written in bulk."""

import random
import string
from itertools import accumulate

from sqlalchemy import func, insert, select

from agent.clock import REAL_TIME
from gateway.conversation.conversation import SYSTEM
from gateway.store import chats
from gateway.store.db import dialects
from gateway.store.db.database import open_database
from gateway.store.db.schema import conversations, inbox, messages, passages, usage
from gateway.store.search import index
from tests.support import transcript_store

BATCH = 10_000
WORDS_IN_A_MESSAGE = 25
VOCABULARY = 20_000


async def add_history(location, chat, count, senders=None):
    """Give a chat `count` archived, searchable messages, with their turns' inbox and usage rows.

    `location` is `home.database` or a PostgreSQL URL. `senders` are the platform's ids of those
    who take turns to speak; a private chat needs none. Message n ends in the word `ticket{n}`.
    """
    identities = [f"{chat.platform}:{sender}" for sender in senders or [chat.id]]
    texts = made_up_texts(random.Random(chat.id))
    async with open_database(location) as database:
        conversation_id = await chats.conversation_of(database, chat)
        transcript = await transcript_store(database, REAL_TIME).open(conversation_id, SYSTEM)
        for start in range(0, count, BATCH):
            said = {n: f"{next(texts)} ticket{n}" for n in range(start, min(start + BATCH, count))}
            await database.write(
                lambda sql, said=said: add_batch(sql, transcript.session, chat, identities, said)
            )


def made_up_texts(chance):
    """Texts whose words follow Zipf's law, so that they compress and index as language does."""
    words = [
        "".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9)))
        for _ in range(VOCABULARY)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    stream = chance.choices(words, cum_weights=weights, k=10 * VOCABULARY)
    while True:
        start = chance.randrange(len(stream) - WORDS_IN_A_MESSAGE)
        yield " ".join(stream[start : start + WORDS_IN_A_MESSAGE])


def add_batch(sql, session, chat, identities, said):
    def message(n):
        sender = identities[n // 2 % len(identities)]
        person = {"role": "user", "origin": "person", "extra": {"sender": sender, "speaker": "Ada"}}
        reply = {"role": "assistant", "origin": None, "extra": {}}
        row = {"content": said[n], "created_at": 1.7e9 + n, "active": 0, "compacted": 1}
        return row | {"session_id": session.id} | (reply if n % 2 else person)

    before = sql.scalar(select(func.max(messages.c.id)))
    sql.execute(insert(messages), list(map(message, said)))
    ids = sql.scalars(select(messages.c.id).where(messages.c.id > before).order_by("id")).all()

    own = {"conversation_id": session.conversation_id}
    first = index.passage_ids(sql, session.conversation_id).stop
    texts = dict(enumerate(said.values(), first))
    pieces = [
        {"id": passage_id, "message_id": message_id, "start": 0, "length": len(text)}
        for message_id, (passage_id, text) in zip(ids, texts.items(), strict=True)
    ]
    sql.execute(insert(passages), pieces)
    dialects.of(sql).add_terms(sql, texts)

    answered = own | {"platform": chat.platform, "done": 1}
    sql.execute(insert(inbox), [answered | {"key": f"made-up:{each}"} for each in ids[::2]])
    call = own | {"lineage_id": session.lineage_id, "payer": identities[0], "dollars": 0}
    call |= {"at": 1.7e9, "purpose": "turn", "provider": "custom", "model": "made-up"}
    call |= {f"{kind}_tokens": 0 for kind in ("prompt", "completion", "cache_read", "cache_write")}
    sql.execute(insert(usage), [call for _ in ids[::2]])
    conversation = conversations.update().filter_by(id=session.conversation_id)
    sql.execute(conversation.values(remembered_through=ids[-1]))
