"""The measuring for bench.functions. Runs in ministack's environment, and prints its result as JSON.

Usage: python -m bench.on_stack DATAPUMP URL TABLE SCRATCH
"""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
import zipfile
from dataclasses import asdict
from pathlib import Path

from bench.contest import ONE_DAY, UPDATES
from bench.functions import Night, Result
from bench.measure import MB, Job, digest, measure
from bench.request_counter import RequestCounter
from bench.workloads import MONTHS
from tools.paths import REPOSITORY, ToolError
from tools.postgres import psql
from tools.processes import HOST
from tools.s3 import s3_server, safe_aws_environment
from tools.stack import FUNCTIONS, StandIn, launcher

STACK = "bench"
MEMORY_MB = 2048
WORKERS = 2
SETTINGS = {"replace_direct_copy": True, "keep_history": True, "update_changed_rows": True}


def unpack(function: str, scratch: Path) -> Path:
    archive = REPOSITORY / "dist" / function / "bootstrap.zip"
    if not archive.exists():
        raise ToolError(f"{archive} is missing: run make lambda")
    binary = Path(zipfile.ZipFile(archive).extract("bootstrap", scratch)).rename(scratch / function)
    binary.chmod(0o755)
    return binary


def cold_start_ms(binary: Path) -> float:
    with socket.create_server((HOST, 0)) as server:
        server.settimeout(30)
        env = safe_aws_environment() | {
            "AWS_LAMBDA_RUNTIME_API": f"{HOST}:{server.getsockname()[1]}",
            "AWS_LAMBDA_FUNCTION_NAME": binary.name,
            "AWS_LAMBDA_FUNCTION_VERSION": "1",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(MEMORY_MB),
        }
        started = time.perf_counter()
        with subprocess.Popen([binary], env=env, stdout=subprocess.DEVNULL) as process:
            try:
                with server.accept()[0]:
                    return (time.perf_counter() - started) * 1000
            finally:
                process.kill()


class Contest:
    """Both sides copy one table into the same bucket, through the same counter."""

    def __init__(self, endpoint: str, counter: RequestCounter, job: Job, binaries: list[Path]) -> None:
        self.aws, self.counter, self.job, self.scratch = StandIn(endpoint), counter, job, job.lake.parent
        env = {"AWS_ENDPOINT_URL_S3": counter.endpoint}
        zips = {binary.name: launcher(binary, env, self.scratch) for binary in binaries}
        self.outputs = self.aws.deploy(STACK, zips, {"Workers": str(WORKERS), "WorkerMemory": str(MEMORY_MB)})
        self.bucket = self.outputs["Lake"].split("/")[2]
        config = job.config(self.outputs["Lake"])
        self.aws.client("s3").put_object(Bucket=self.bucket, Key="datapump.toml", Body=config)
        os.environ.update(safe_aws_environment() | env)
        self.replaced: list[int] = []

    def command(self, night: str) -> Night:
        config = self.scratch / "datapump.toml"
        config.write_text(self.job.config(f"s3://{self.bucket}/command"))
        limits = f"--memory={WORKERS * MEMORY_MB}MB", f"--workers={WORKERS}"
        cost, report = measure(self.job.binary, "run", "--config", config, *limits, "--json")
        self.replaced.append(report["tables"][0]["rows_replaced"])
        return Night(f"{night}, datapump run", cost.wall, cost.cpu, 0, 0, *self.counter.take())

    def functions(self, night: str) -> Night:
        states, cpu, billed = self.aws.client("stepfunctions"), self._cpu(), self._billed()
        started = time.perf_counter()
        arn = states.start_execution(stateMachineArn=self.outputs["StateMachine"])["executionArn"]
        while (execution := states.describe_execution(executionArn=arn))["status"] == "RUNNING":
            time.sleep(0.1)
        wall = time.perf_counter() - started
        if execution["status"] != "SUCCEEDED":
            raise ToolError(f"the execution failed: {execution.get('cause')}")
        key = json.loads(execution["output"])["report"].split("/", 3)[3]
        report = json.load(self.aws.client("s3").get_object(Bucket=self.bucket, Key=key)["Body"])
        self.replaced.append(report["tables"][0]["rows_replaced"])
        after = self._billed()
        spent = self._cpu() - cpu, len(after) - len(billed), sum(after) - sum(billed)
        return Night(f"{night}, functions", wall, *spent, *self.counter.take())

    def download(self, prefix: str) -> Path:
        s3 = self.aws.client("s3")
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=f"{prefix}/"):
            for key in (entry["Key"] for entry in page["Contents"]):
                (self.scratch / key).parent.mkdir(parents=True, exist_ok=True)
                (self.scratch / key).write_bytes(s3.get_object(Bucket=self.bucket, Key=key)["Body"].read())
        return self.scratch / prefix

    def _cpu(self) -> float:
        """The functions' processes stay warm, so all of them are still there to ask."""
        pids = [pid for file in self.scratch.glob("*.pids") for pid in file.read_text().split()]
        fields = [Path(f"/proc/{pid}/stat").read_text().split() for pid in pids]
        return sum(int(stat[13]) + int(stat[14]) for stat in fields) / os.sysconf("SC_CLK_TCK")

    def _billed(self) -> list[float]:
        """The GB-seconds of each invocation so far."""
        pages = (
            self.aws.client("logs")
            .get_paginator("filter_log_events")
            .paginate(logGroupName=f"/datapump/{STACK}")
        )
        log = "\n".join(event["message"] for page in pages for event in page["events"])
        reports = re.findall(r"Billed Duration: (\d+) ms\tMemory Size: (\d+) MB", log)
        return [int(millis) / 1000 * int(megabytes) / 1024 for millis, megabytes in reports]


def run(binary: Path, url: str, table: str, scratch: Path) -> Result:
    binaries = [unpack(function, scratch) for function in FUNCTIONS]
    cold = {file.name: statistics.median(cold_start_ms(file) for _ in range(9)) for file in binaries}
    job = Job(binary, url, table, scratch / "lake", MONTHS, MEMORY_MB, SETTINGS)
    source_mb = int(psql(url, "-c", f"SELECT pg_table_size('{table}')")) / MB
    with s3_server("ministack") as endpoint, RequestCounter(endpoint) as counter:
        contest = Contest(endpoint, counter, job, binaries)
        nights = [contest.command("first night"), contest.functions("first night")]
        psql(url, "-c", ONE_DAY.format(table), "-c", "CHECKPOINT")
        nights += [contest.command("ordinary night"), contest.functions("ordinary night")]
        faults = [
            f"the lakes differ in {area}/"
            for area in ("catalog", "longterm")
            if digest(contest.download(f"lake/{area}/bench"))
            != digest(contest.download(f"command/{area}/bench"))
        ]
    if contest.replaced != [0, 0, UPDATES, UPDATES]:
        faults.append(f"replaced {contest.replaced} rows")
    lake_mb = sum(file.stat().st_size for file in job.folder("catalog").rglob("*.parquet")) / MB
    return Result(cold, source_mb, lake_mb, nights, faults)


if __name__ == "__main__":
    print(json.dumps(asdict(run(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4])))))
