"""Runs one server for as long as standard input stays open.

However a test process ends, its pipe closes, so no server or folder outlives it. Each line of input
is a JSON request, and gets a line in reply: {"ok": ...} or {"error": "..."}. The first request
describes the server.
"""

import json
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from tools.athena import athena_server
from tools.paths import ToolError
from tools.postgres import throwaway_cluster
from tools.processes import clean_up_on_signals
from tools.s3 import s3_server

Request = dict[str, Any]


def reply(**message: object) -> None:
    print(json.dumps(message), flush=True)


def serve_postgres(options: Request, requests: Iterator[Request]) -> None:
    with throwaway_cluster() as cluster:
        if primary := options.get("primary"):
            cluster.follow(primary["folder"], primary["port"])
        else:
            cluster.create()
            if options["tls"]:
                cluster.enable_tls()
            cluster.admit(
                "hostssl" if options["tls"] else "host", "scram-sha-256" if options["password"] else "trust"
            )
            cluster.configure(options["settings"])
        cluster.start()
        reply(ok={"port": cluster.port, "folder": str(cluster.folder)})
        for request in requests:
            cluster.stop(crash=request["crash"])
            if request["start"]:
                cluster.start()
            reply(ok=None)


def serve_s3(options: Request, requests: Iterator[Request]) -> None:
    with s3_server(options["kind"]) as endpoint:
        reply(ok=endpoint)
        next(requests, None)


def serve_moto(options: Request, requests: Iterator[Request]) -> None:
    with athena_server(options["trino_over_s3"]) as endpoint:
        reply(ok=endpoint)
        next(requests, None)


def main() -> None:
    clean_up_on_signals()
    requests = (json.loads(line) for line in sys.stdin)
    try:
        options = next(requests)
        servers = {"postgres": serve_postgres, "s3": serve_s3, "moto": serve_moto}
        servers[options["server"]](options, requests)
    except ToolError as error:
        reply(error=str(error))
    except Exception:
        reply(error=traceback.format_exc())


if __name__ == "__main__":
    main()
