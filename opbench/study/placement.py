"""Refuses options that cannot be met together, or on this machine."""

from ..config.options import Config, flag_word
from ..core.errors import InputError, require_extra
from . import slurm


def check_placement(config: Config) -> None:
    running, cluster = config.running, config.cluster
    if cluster.slurm:
        if config.measure.device or running.jobs or running.stop_after:
            raise InputError(
                "--slurm takes --gpus, --cpus and --time-limit "
                "in place of --device, --jobs and --stop-after"
            )
        if config.on_epoch:
            raise InputError("on_epoch cannot follow jobs on a cluster; read curves/ instead")
        slurm.require_slurm()
    elif given := cluster.model_fields_set - {"slurm"}:
        raise InputError(f"{flag_word(min(given))} needs --slurm")
    if running.debug and (cluster.slurm or (running.jobs or len(config.measure.device)) > 1):
        raise InputError(
            "--debug runs in this process, so it takes one device, and no --jobs or --slurm"
        )
    tuned = config.rows.tune or any(entry.tune for _, entry in config.rows.entries)
    if tuned and config.problem.validation:
        raise InputError("--tune chooses on the rows that --validate would score; give one of them")
    for extra, wanted in (("tune", tuned), ("tensorboard", running.tensorboard)):
        if wanted:
            require_extra(extra, f"--{extra}")
