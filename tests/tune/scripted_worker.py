"""Speaks the worker's protocol, as docs/runners.md gives it, and measures nothing."""

import itertools
import json
import sys

requests, answers = sys.stdin.buffer, sys.stdout.buffer
answers.write(b"Welcome to the board!\ntilewright-worker 1 hello 1\n")
answers.flush()
wholes = 0
for n in itertools.count():
    words = requests.readline().split()
    if not words:
        break
    trial = json.loads([requests.read(int(size)) for size in words[4:]][0])  # noqa: RUF015
    facts = {"n": n, "again": trial["seconds"] > 0.1, "library": trial["holds_weights"]}
    verdict = eval(sys.argv[2 if trial["is_model"] else 1], facts | {"wholes": wholes})
    wholes += trial["is_model"]
    result = {"status": "ok", "ms": 1.0, "baseline_ms": verdict}
    if isinstance(verdict, str):
        result = {"status": verdict, "message": "so says the script"}
    text = json.dumps(result).encode()
    answers.write(b"tilewright-worker 1 result %s %d\n%s" % (words[3], len(text), text))
    answers.flush()
