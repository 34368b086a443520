"""The conversations that are kept in memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from agent.messages import Message, calls_of
from gateway.conversation.conversation import SYSTEM, Conversation
from gateway.store.transcript import StoredTranscript, TranscriptStore

MAX_RESTING = 256
MAX_BYTES = 8_000_000
MAX_BYTES_WITH_UNSAVED_WORK = 64_000_000
MAX_BYTES_LARGE_AND_ACTIVE = 80_000_000
_LARGE_BYTES = 250_000  # A smaller one is quickly read again.
_ACTIVE_SECONDS = 30 * 60
_BYTES_A_MESSAGE = 2_000  # Beside its text.


class _Rest(NamedTuple):
    """A conversation's size when its last turn ended, and the monotonic time of that."""

    size: int
    since: float


class ConversationCache:
    """Conversations by id. Those that have rested longest are evicted, and one in use never is.

    Two kinds have a larger allowance of their own, so that other chats cannot push them out:

    - those with unsaved work, such as a summary that has been paid for;
    - large ones that have had a turn lately, which would be costly to read again for each turn.
    """

    def __init__(
        self,
        transcripts: TranscriptStore,
        new_conversation: Callable[[StoredTranscript], Conversation],
    ) -> None:
        self._transcripts = transcripts
        self._new_conversation = new_conversation
        self._conversations: dict[int, Conversation] = {}
        self._sizes: dict[int, _ViewSize] = {}
        self._resting: dict[int, _Rest] = {}  # In the order in which they came to rest.

    def __iter__(self) -> Iterator[Conversation]:
        return iter(list(self._conversations.values()))

    async def get(self, conversation_id: int) -> Conversation:
        """The conversation, which is in use from now until `rest`."""
        if conversation_id not in self._conversations:
            transcript = await self._transcripts.open(conversation_id, SYSTEM)
            self._conversations[conversation_id] = self._new_conversation(transcript)
            self._sizes[conversation_id] = _ViewSize()
        self._resting.pop(conversation_id, None)
        return self._conversations[conversation_id]

    async def get_for_appending(self, conversation_id: int) -> StoredTranscript:
        """Its transcript, without loading the view if that is not in memory."""
        if cached := self._conversations.get(conversation_id):
            return cached.transcript
        return await self._transcripts.open(conversation_id, SYSTEM, view=False)

    async def get_unclaimed(self, conversation_id: int) -> Conversation:
        """A copy to read while turns go on elsewhere. It is not kept."""
        transcript = await self._transcripts.open(conversation_id, SYSTEM, claim=False)
        return self._new_conversation(transcript)

    def rest(self, conversation_id: int) -> None:
        """The work on it is done for now. Evict others, if there are too many."""
        now = self._transcripts.clock.monotonic()
        if cached := self._conversations.get(conversation_id):
            self._resting[conversation_id] = _Rest(self.bytes_of(cached), now)
        unsaved, active, others = list[int](), list[int](), list[int]()
        for key, rest in self._resting.items():
            if self._conversations[key].has_unsaved_work:
                unsaved.append(key)
            elif rest.size >= _LARGE_BYTES and now - rest.since < _ACTIVE_SECONDS:
                active.append(key)
            else:
                others.append(key)
        self._evict_beyond(MAX_BYTES_WITH_UNSAVED_WORK, unsaved, keep=conversation_id)
        self._evict_beyond(MAX_BYTES_LARGE_AND_ACTIVE, active, keep=conversation_id)
        self._evict_beyond(MAX_BYTES, others, keep=conversation_id)

    def _evict_beyond(self, room: int, oldest_first: list[int], keep: int) -> None:
        """Keep the latest that fit. One that does not fit takes no room from those before it."""
        for place, key in enumerate(reversed(oldest_first)):
            size = self._resting[key].size
            if key == keep or (size <= room and place < MAX_RESTING):
                room -= size
            else:
                self.evict(key)

    def bytes_of(self, conversation: Conversation) -> int:
        """About how much memory a cached conversation takes."""
        return self._sizes[conversation.id].of(conversation.transcript.messages)

    def evict_if_stale(self, conversation_id: int, writer: str | None) -> None:
        """Evict our copy if the session's writer is now somebody else."""
        cached = self._conversations.get(conversation_id)
        if cached and cached.transcript.session.writer != writer:
            self.evict(conversation_id)

    def evict(self, conversation_id: int) -> None:
        """Have the next turn read it from the database again."""
        self._resting.pop(conversation_id, None)
        self._sizes.pop(conversation_id, None)
        if conversation := self._conversations.pop(conversation_id, None):
            conversation.release()


class _ViewSize:
    """A view's size in bytes. While the view only grows, only its new messages are counted."""

    def __init__(self) -> None:
        self._view: list[Message] = []
        self._counted = 0
        self._bytes = 0

    def of(self, view: list[Message]) -> int:
        if view is not self._view:
            self._view = view
            self._counted = self._bytes = 0
        self._bytes += sum(map(_message_bytes, view[self._counted :]))
        self._counted = len(view)
        return self._bytes


def _message_bytes(message: Message) -> int:
    text = len(message.get("content") or "") + len(message.get("attached", ""))
    images = sum(map(len, message.get("images", ())))
    arguments = sum(len(call["function"]["arguments"]) for call in calls_of(message))
    return _BYTES_A_MESSAGE + text + images + arguments
