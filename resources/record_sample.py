"""Records the reply that ships with Draftlight. Run it on an idle machine, since the replay shows its timings.

python resources/record_sample.py
"""

import argparse
import gc
from pathlib import Path

import draftlight

MODEL, DRAFT = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Explain the water cycle in one short paragraph."
# Sampled, so that the inspector has a textbook chance to show. Auto shapes the drafts, as it does for a new user.
SETTINGS = draftlight.Settings(temperature=0.7, seed=1, max_tokens=200, top_choices=5)
SAMPLE = Path(__file__).parent / "draftlight_resources" / "sample_trace.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=SAMPLE)
    output = parser.parse_args().output
    messages = [{"role": "user", "content": PROMPT}]
    with draftlight.load(MODEL, DRAFT) as engine:
        # The first passes wait for the weights to come from the disk.
        for _ in engine.stream([{"role": "user", "content": "Count to ten."}], draftlight.Settings(max_tokens=16)):
            pass
        gc.freeze()  # As in the window, or a collection of all that the libraries imported would stall one round.
        trace = draftlight.Trace(model=MODEL, draft=DRAFT, runner=engine.runner, prompt=PROMPT, settings=SETTINGS)
        for event in engine.events(messages, SETTINGS):
            trace.add(event)
    draftlight.write_trace(trace, output)
    figures = trace.figures
    print(trace.text)
    print(f"{figures.tokens} tokens in {figures.rounds} rounds, {figures.tokens_per_second:.1f} tokens a second")
    print(f"{figures.accepted} of {figures.drafted} guesses accepted, estimated speed-up {figures.speedup:.2f}")
    print(f"{figures.side_wins} of them from side branches, beside {figures.branched} other guesses")


if __name__ == "__main__":
    main()
