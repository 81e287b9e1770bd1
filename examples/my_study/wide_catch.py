import gymnasium

from attnrl.envs.tasks import Catch

gymnasium.register("WideCatch-v0", Catch)
