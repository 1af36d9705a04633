"""Bugs to plant in a copy of the module, each of which the checker must notice."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from rig.host import BUILD, MODULE, REPO

from .checker import Anomaly


@dataclass(frozen=True)
class Plant:
    source: str
    sound: str
    planted: str
    fault: str  # that brings it to light
    anomaly: Anomaly

    def altered_source(self) -> str:
        text = (REPO / self.source).read_text()
        assert text.count(self.sound) == 1, f"{self.source} has changed; mend the plant"
        return text.replace(self.sound, self.planted)

    def build(self, folder: Path) -> Path:
        """Runs nginx's own commands for that one file, with other paths."""
        source, module = folder / "planted.c", folder / MODULE.name
        source.write_text(self.altered_source())
        original = REPO / self.source
        dry_run = ["make", "-ns", "-W", str(original), "-f", "objs/Makefile", f"objs/{MODULE.name}"]
        script = subprocess.check_output(dry_run, cwd=BUILD / "nginx", text=True)

        for old, new in {
            f"\t{original}": f"-w -I{original.parent} {source}",
            f"objs/addon/{original.parent.name}/{original.stem}.o": f"{folder}/planted.o",
            f"objs/{MODULE.name}": str(module),
        }.items():
            assert old in script, script
            script = script.replace(old, new)
        subprocess.run(["sh", "-ec", script], cwd=BUILD / "nginx", check=True)
        return module


PLANTS = {
    "acknowledges before replication": Plant(
        "ngx_kafka_module/broker/produce_reply.c",
        "->acks != -1",
        "->acks != 0",
        "isolate",
        Anomaly.LOST,
    ),
    "stores a retry again": Plant(
        "storage/producers.c",
        "return KF_SEQUENCE_REPEATED;",
        "return KF_SEQUENCE_NEW;",
        "isolate",
        Anomaly.REPEATED,
    ),
    "serves unreplicated records": Plant(
        "ngx_kafka_module/broker/fetch_survey.c",
        "view = state->by_follower ",
        "view = !state->reads_committed ",
        "isolate",
        Anomaly.DIVERGENT,
    ),
    "lists no aborted transaction": Plant(
        "ngx_kafka_module/broker/fetch_survey.c",
        "state->reads_committed && part->len > 0",
        "false",
        "reload",
        Anomaly.ABORTED_READ,
    ),
    "coordinates when deposed": Plant(
        "ngx_kafka_module/coordinator/duty.c",
        "shard->doubted_ms = shard->doubted_ms ?: kf_now_ms();",
        "",
        "isolate",
        Anomaly.OFFSET_WENT_BACK,
    ),
    "fences no silent node": Plant(
        "ngx_kafka_module/controller/decide_nodes.c",
        "s->now_ms - s->config->broker_session_timeout_ms;",
        "s->now_ms - 3600000;",
        "kill-node",
        Anomaly.STUCK,
    ),
}
