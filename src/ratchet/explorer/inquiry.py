"""What the explorer asks of a model: a task's answers, and what best-first would verify next."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from ratchet.answers.key import read
from ratchet.draws.draw import Draw
from ratchet.draws.model import Model
from ratchet.errors import RunError
from ratchet.policies import best_first
from ratchet.runtime.jobs import gather
from ratchet.sampler.ranking import can_rank
from ratchet.solving import asolve
from ratchet.studies.distributions.enumerating import POSITIONS, enumerate_answers, of_replies
from ratchet.studies.distributions.exact import Distribution, Reply
from ratchet.tasks.task import Task

MOST_UNEXPLORED = 0.5
"""A walk that leaves more than this says less than a few draws do."""

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


async def answers_of(model: Model, task: Task, draws: int, progress: Progress) -> Distribution:
    """Exact where the replies can be enumerated, and otherwise sampled."""

    def walked(positions: int, covered: float) -> None:
        said = f"Listing the likeliest replies: {covered:.0%} of the probability so far"
        progress(said, max(covered, positions / POSITIONS))

    progress("Starting. A model's first use downloads and loads it", 0)
    if await can_rank(model):
        exact = await enumerate_answers(model, task, None, watch=walked)
        if exact.unexplored <= MOST_UNEXPLORED:
            return exact
    return await _sampled(model, task, draws, progress)


async def _sampled(model: Model, task: Task, draws: int, progress: Progress) -> Distribution:
    query, drawn = model.query(task), list[Draw]()

    def report() -> None:
        progress(f"Sampling replies: {len(drawn)} of {draws}", len(drawn) / draws)

    async def draw(index: int) -> Draw:
        drawn.append(reply := await model.draw(query, 0, index))
        report()
        return reply

    report()
    counts = Counter((d.text, d.finish) for d in await gather(map(draw, range(draws))))
    if all(finish == "error" for _, finish in counts):
        raise RunError(f"every draw failed: {drawn[0].text}")
    replies = (
        Reply((), text, read(task.reader, text, finish), count / draws, finish)
        for (text, finish), count in counts.most_common()
    )
    return replace(await of_replies(task, query, replies), draws=draws)


async def next_best(
    model: Model, task: Task, refuted: Collection[str], calls: int, progress: Progress
) -> str | None:
    """The policy itself is run, with a verifier that accepts the first answer not yet refuted."""
    progress("Finding what best-first would verify next", 0)

    async def is_new(reply: str) -> bool:
        return task.reader(reply) not in refuted

    asked, calls = replace(task.with_key(task.key), verify=is_new), calls + len(refuted)
    receipt = await asolve(model, asked, policy=best_first, calls=calls, generations=calls, seed=0)
    if receipt.error:
        raise RunError(receipt.error)
    return task.reader(receipt.reply) if receipt.reply is not None else None
