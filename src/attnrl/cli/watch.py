"""`attnrl watch`: a video of the agent with its attention overlaid, and a contact sheet."""

from pathlib import Path

from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent
from attnrl.interpretability.attention_video import PRETRAINED_CHECKPOINT, write_attention_video
from attnrl.interpretability.video import VIDEO_SUFFIXES


def main(run: Path | None, output_path: Path | None, steps: int, seed: int, saliency: bool) -> None:
    if output_path and (output_path.suffix.lower() not in VIDEO_SUFFIXES or output_path.is_dir()):
        raise UserError(
            f"--out {output_path} is not a video file. Use a file name that ends in {' or '.join(VIDEO_SUFFIXES)}."
        )
    if steps < 1:
        raise UserError(f"--steps {steps} is out of range: it must be at least 1.")
    if seed < 0:
        raise UserError(f"--seed {seed} is out of range: it must be at least 0.")
    if run is None:
        run = PRETRAINED_CHECKPOINT
        # Not attention.mp4: the working directory may be a run directory with a video of its own.
        output_path = output_path or Path(f"{PRETRAINED_CHECKPOINT.stem}.mp4")
    agent = TrainedAgent.load(run, seed, use_timeout=True)
    output_path = output_path or agent.get_output_path("attention", ".mp4")
    with enforce_env_timeout(agent.config.trainer.worker_timeout_seconds):
        contact_sheet_path = write_attention_video(agent, output_path, steps, seed, saliency)
    print(output_path, contact_sheet_path, sep="\n")
