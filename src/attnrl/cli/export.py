"""`attnrl export`: the policy as one ONNX file."""

from pathlib import Path

from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent
from attnrl.inference.onnx_export import VERIFICATION_STEP_COUNT, export_agent


def main(run: Path, output_path: Path | None) -> None:
    if output_path and (output_path.suffix != ".onnx" or output_path.is_dir()):
        raise UserError(f"--out {output_path} is not an ONNX file. Use a file name that ends in .onnx.")
    agent = TrainedAgent.load(run, use_timeout=True)
    output_path = output_path or agent.get_output_path("policy", ".onnx")
    with enforce_env_timeout(agent.config.trainer.worker_timeout_seconds):
        max_difference = export_agent(agent, output_path)
    print(f"ONNX Runtime is within {max_difference:.1g} of PyTorch over {VERIFICATION_STEP_COUNT} steps")
    print(output_path)
