"""Scoring passages by their own words and by the talk around them. Ids are in spoken order."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping

_ANCHORS = 100
_NEIGHBOURS = {-2: 0.25, -1: 0.3, 0: 1, 1: 0.5, 2: 0.25}  # An answer seldom repeats its question.
_REACH = 12  # People name a topic once, and then say "it" for this many passages.
_FADING = 0.95
_FORESIGHT = 0.5  # What a word counts for in the passage before it.
_TOPIC_SHARE = 0.8
_TOGETHER = 1.1  # Words in one passage beat the same words spread over several.


def own_scores(
    matches: Mapping[str, Collection[int]], weights: Mapping[str, float]
) -> dict[int, float]:
    own: defaultdict[int, float] = defaultdict(float)
    for term, found in matches.items():
        for passage_id in found:
            own[passage_id] += weights[term]
    return own


def in_context(
    own: Mapping[int, float], matches: Mapping[str, Collection[int]], weights: Mapping[str, float]
) -> dict[int, float]:
    """Scores for the best matches and what follows them."""
    anchors = heapq.nlargest(_ANCHORS, own, key=lambda each: (own[each], each))
    local = {
        each: sum(share * own.get(each - distance, 0) for distance, share in _NEIGHBOURS.items())
        for each in {anchor + distance for anchor in anchors for distance in range(-1, _REACH)}
    }
    topic = {each: 0.0 for each, score in local.items() if score}
    for term, found in matches.items():
        places = sorted(found)
        for each in topic if places else ():
            latest = bisect_right(places, each)
            if latest and (distance := each - places[latest - 1]) < _REACH:
                topic[each] += weights[term] * _FADING**distance
            elif each + 1 in found:
                topic[each] += weights[term] * _FORESIGHT
    blended = {i: topic[i] ** _TOPIC_SHARE * local[i] ** (1 - _TOPIC_SHARE) for i in topic}
    return {i: max(score, _TOGETHER * own.get(i, 0)) for i, score in blended.items()}
