"""The lossless engine: a tree of summaries, from which every original can be reached."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from agent.compaction.boundaries import Plan
from agent.compaction.job import CompactionJob
from agent.compaction.summary import Summariser
from agent.context_compressor import ContextCompressor
from agent.messages import Message, SummaryData, note, rounds
from agent.session.transcript import Node, Transcript
from agent.tools.lcm import label, lcm_tools
from agent.tools.registry import Tool

_FAN_OUT = 4
_LEAVES_IN_A_WINDOW = 4
_NODES_IN_A_SUMMARY = 6
_MIN_NODE_TOKENS = 100
_OPENING = (
    "## Earlier Messages\nlcm_expand opens a node down to the originals; lcm_grep searches them."
)
_EMPTY_SECTION = re.compile(r"^#+ .*\n[-\s]*(?=^#|\Z)", re.MULTILINE)


class LosslessEngine(ContextCompressor):
    """The compressor's phases, with a tree of nodes in place of one summary.

    Old messages are summarised in runs, each into a leaf. Four nodes of one depth merge into a node
    of the next. The model sees the roots, and can walk down from them to any original.
    """

    protect_first_n = 1

    @property
    def name(self) -> str:
        return "lcm"

    @property
    def _tree(self) -> Transcript:
        assert self._archive, "the lossless engine needs a transcript"
        return self._archive

    @staticmethod
    def tools(transcript: Transcript, window: int) -> list[Tool]:
        return lcm_tools(transcript, window)

    async def _write_summary(
        self, summariser: Summariser, unsummarised: list[Message], plan: Plan, job: CompactionJob
    ) -> SummaryData:
        """Add a leaf for each run of messages, and merge nodes as they pile up."""
        ceiling = job.budget.summary_ceiling
        size = max(ceiling // _NODES_IN_A_SUMMARY, _MIN_NODE_TOKENS)
        node_job = replace(job, budget=replace(job.budget, summary_ceiling=size))

        async def add(node: Node, sources: list[Message]) -> Node:
            notes = await summariser.summarise(sources, "", node_job)
            text = _EMPTY_SECTION.sub("", f"{notes}\n")
            return await self._tree.add_node(replace(node, text=text.strip() or "(no notes)"))

        async def are_too_large(nodes: list[Node]) -> bool:
            return await asyncio.to_thread(job.tokens_of, _render(nodes)) > ceiling

        roots = await self._roots(plan, job)
        runs = _split_into_runs(unsummarised + plan.middle, job)
        for run in await asyncio.to_thread(list, runs):
            leaf = _new_leaf(roots, [m["id"] for m in run if "id" in m])
            roots.append(await add(leaf, run))
            while merging := _next_merge(roots, await are_too_large(roots)):
                notes = [note("notes", child.text) for child in roots[merging]]
                roots[merging] = [await add(_new_parent(roots[merging]), notes)]
        return {"body": _render(roots), "nodes": [node.id for node in roots]}

    async def _digest(self, plan: Plan, job: CompactionJob) -> SummaryData:
        """The digest, and a leaf without text that links to the messages that leave."""
        data = await super()._digest(plan, job)
        roots = await self._roots(plan, job)
        roots.append(await self._tree.add_node(_new_leaf(roots, data.get("gap", []))))
        return {**data, "body": _render(roots), "nodes": [node.id for node in roots]}

    async def _roots(self, plan: Plan, job: CompactionJob) -> list[Node]:
        """The summarised nodes that are visible now. Another engine's summary becomes a leaf."""
        previous = plan.previous
        if "nodes" in previous:
            return [node for node in await self._tree.nodes(previous["nodes"]) if node.text]
        if not previous["body"]:
            return []
        after = dropwhile(lambda message: message.get("origin") != "summary", job.messages)
        ids = [m["id"] for m in after if "id" in m and m.get("origin") != "summary"]
        last = min([*previous.get("gap", []), *ids], default=1) - 1
        return [await self._tree.add_node(Node(previous["body"], 1, last))]


def _split_into_runs(span: list[Message], job: CompactionJob) -> Iterator[list[Message]]:
    """Cut the span between rounds, into runs of at most a quarter of the room."""
    run: list[Message] = []
    tokens = 0
    for group in rounds(span):
        size = job.size_of_all(group)
        if run and tokens + size > job.budget.room // _LEAVES_IN_A_WINDOW:
            yield run
            run = []
            tokens = 0
        tokens += size
        run += group
    if run:
        yield run


def _new_leaf(earlier: list[Node], ids: list[int]) -> Node:
    """A leaf for those messages. It starts where the last node ended, so that none is left out."""
    covered = max((node.last for node in earlier), default=0)
    last = max(ids, default=covered)
    first = covered + 1 if last > covered else min(ids, default=covered)
    return Node("", first, last)


def _new_parent(children: list[Node]) -> Node:
    return Node(
        "",
        first=min(child.first for child in children),
        last=max(child.last for child in children),
        depth=max(child.depth for child in children) + 1,
        children=tuple(child.id for child in children),
    )


def _next_merge(roots: list[Node], too_large: bool) -> slice | None:
    """The roots to merge next: four of one depth, or the lowest two if all are too large."""
    for start in range(len(roots) - _FAN_OUT + 1):
        if len({node.depth for node in roots[start : start + _FAN_OUT]}) == 1:
            return slice(start, start + _FAN_OUT)
    if not too_large or len(roots) < 2:
        return None
    start = min(range(len(roots) - 1), key=lambda i: _new_parent(roots[i : i + 2]).depth)
    return slice(start, start + 2)


def _render(roots: list[Node]) -> str:
    return "\n\n".join([_OPENING, *(f"{label(node)}\n{node.text}".strip() for node in roots)])
