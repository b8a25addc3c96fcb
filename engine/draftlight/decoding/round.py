"""One round: the drafters guess, one pass of the target judges every guess, and the reply takes what was right."""

import math
from collections.abc import Iterator

from draftlight.decoding import records
from draftlight.decoding.drafting import Drafting
from draftlight.decoding.loaded_pair import LoadedPair
from draftlight.decoding.records import Judged
from draftlight.decoding.sequence import TokenSequence
from draftlight.decoding.timing import ReplyTimer
from draftlight.runners.protocol import Scores
from draftlight.runners.sampling import Pick, Rule
from draftlight.runners.tree import ROOT, Tree
from draftlight.trace.events import Drafted, Event, Round, Verdict
from draftlight.trace.settings import Settings


def run_round(
    pair: LoadedPair, drafting: Drafting, sequence: TokenSequence, rule: Rule, settings: Settings, timer: ReplyTimer
) -> Iterator[Event]:
    text, position = sequence.tokens, sequence.position

    with timer.drafting:
        yield from drafting.prepare(text, settings)
        draft = drafting.propose(text, position, settings, sequence.room)
        tree, proposals = draft.tree, records.proposals(draft, pair.vocabulary)
    if sequence.ended:
        return
    if proposals:
        yield Drafted(proposals)

    with timer.checking:
        scores, path, spans = pair.target.score(text, tree, rule, position), [], []
        for judged in walk(tree, scores, settings.leniency, pair.end_ids):
            path.append(judged)
            spans += sequence.commit(judged.pick.token_id)
            if sequence.reason:  # Any of a round's tokens may end the reply.
                break

    with timer.learning:
        drafting.observe(draft, text, len(path))
        tokens, guesses = records.tokens(path, pair.vocabulary), records.guesses(proposals, path)
    yield Round(
        position=position,
        tokens=tokens,
        spans=tuple(spans),
        guesses=guesses,
        settings=records.settings_used(settings, draft),
        auto_length=settings.draft_max is None,
        auto_threshold=settings.draft_p_min is None,
        **timer.end_round(draft, len(path)),
    )


def walk(tree: Tree, scores: Scores, leniency: float, end_ids: frozenset[int]) -> Iterator[Judged]:
    """Follow the target's picks for as long as a child equals them.

    The target picks what it would have picked on its own, so without leniency the guesses decide only how many tokens
    a pass gives, never which. The tree's nodes are in the runner's cache, and the next pass keeps those of the path.
    """
    node = ROOT
    while children := tree.children(node):
        pick = scores.pick(node)
        node = next((child for child in children if tree.tokens[child] == pick.token_id), children[0])
        if (guess := tree.tokens[node]) == pick.token_id:
            yield Judged(pick, node, Verdict.ACCEPTED)
        elif _tolerable(pick, leniency) and end_ids.isdisjoint((guess, pick.token_id)):
            yield Judged(
                pick._replace(token_id=guess, logprob=math.log(pick.guess_probabilities[0])), node, Verdict.TOLERATED
            )
        else:
            yield Judged(pick, node, Verdict.REJECTED)  # The correction. The guesses after it are discarded.
            return
    yield Judged(scores.pick(node))  # The bonus.


def _tolerable(pick: Pick, leniency: float) -> bool:
    return leniency > 0 and pick.guess_probabilities[0] > (1 - leniency) * math.exp(pick.logprob)
