"""Scoring passages by their own words and by the talk around them.

In a chat, the passage that answers a query often lacks its words: someone names a topic, and the
answer comes a message or two later. Passage ids are in spoken order, so the distance between two
ids is a distance in the conversation. A passage has three scores:

own    the summed weights of the query's terms that it holds
local  its own score, plus shares of those of the two passages on either side
topic  the weights of the terms that were said in it or shortly before, fading with distance

Its final score is a weighted geometric mean of topic and local, or a little more than its own
score if that is higher.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping

Matches = Mapping[str, Collection[int]]  # For each term, the ids of the passages that hold it.

_MAX_ANCHORS = 100
# The share of a passage's own score that goes to the one at each distance after it. The next one
# gets most, since an answer seldom repeats its question.
_NEIGHBOUR_SHARES = {-2: 0.25, -1: 0.3, 0: 1, 1: 0.5, 2: 0.25}
_TOPIC_SPAN = 12  # People name a topic once, and then say "it" for this many passages.
_TOPIC_DECAY = 0.95  # For each passage since the term was said.
_LOOKAHEAD_SHARE = 0.5  # What a term counts for in the passage before it.
_TOPIC_EXPONENT = 0.8  # The topic score's part in the mean. The local score has the rest.
_OWN_BONUS = 1.1  # Terms in one passage beat the same terms spread over several.


def score_alone(matches: Matches, weights: Mapping[str, float]) -> dict[int, float]:
    """The own score of every passage that holds a term."""
    own: defaultdict[int, float] = defaultdict(float)
    for term, passage_ids in matches.items():
        for passage_id in passage_ids:
            own[passage_id] += weights[term]
    return own


def score_in_context(
    own: Mapping[int, float], matches: Matches, weights: Mapping[str, float]
) -> dict[int, float]:
    """The final scores of the best matches and of the passages around them.

    The ids at either end may be ones that no passage has.
    """
    local = _score_local(own)
    topic = _score_topic(local, matches, weights)
    scores = {}
    for passage_id in local:
        mean = topic[passage_id] ** _TOPIC_EXPONENT * local[passage_id] ** (1 - _TOPIC_EXPONENT)
        scores[passage_id] = max(mean, _OWN_BONUS * own.get(passage_id, 0))
    return scores


def _score_local(own: Mapping[int, float]) -> dict[int, float]:
    """The local scores above zero, near the anchors: the passages with the best own scores."""
    anchors = heapq.nlargest(_MAX_ANCHORS, own, key=lambda each: (own[each], each))
    nearby = {anchor + distance for anchor in anchors for distance in range(-1, _TOPIC_SPAN)}
    local = {}
    for passage_id in nearby:
        score = sum(
            share * own.get(passage_id - distance, 0)
            for distance, share in _NEIGHBOUR_SHARES.items()
        )
        if score:
            local[passage_id] = score
    return local


def _score_topic(
    passage_ids: Collection[int], matches: Matches, weights: Mapping[str, float]
) -> dict[int, float]:
    """The topic scores of these passages. Each term counts once, by its latest mention."""
    topic = dict.fromkeys(passage_ids, 0.0)
    for term, found in matches.items():
        if not found:
            continue
        mentions = sorted(found)
        for passage_id in topic:
            so_far = bisect_right(mentions, passage_id)
            distance = passage_id - mentions[so_far - 1] if so_far else _TOPIC_SPAN
            if distance < _TOPIC_SPAN:
                topic[passage_id] += weights[term] * _TOPIC_DECAY**distance
            elif passage_id + 1 in found:
                topic[passage_id] += weights[term] * _LOOKAHEAD_SHARE
    return topic
