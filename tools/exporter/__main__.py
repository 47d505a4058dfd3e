"""Answers each line of JSON on standard input, the fields of a Request, with {"ok": null} or an error."""

import json
import sys

from tools.exporter.export import export
from tools.exporter.request import Request


def main() -> None:
    for line in sys.stdin:
        reply: dict[str, object] = {"ok": None}
        try:
            export(Request(**json.loads(line)))
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
