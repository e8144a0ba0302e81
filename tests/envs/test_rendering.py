import jobs
from oarlock.envs.rendering import rendering


def test_the_camera_follows_a_runner_unless_another_is_named(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    tasks = jobs.task("HalfCheetah-v5"), jobs.task("HalfCheetah-v5", "+env.kwargs.camera_id=-1")
    with rendering(tasks[0]) as following, rendering(tasks[1]) as free:
        renderer = following.unwrapped.mujoco_renderer
        assert renderer.model.camera(renderer.camera_id).name == "track"
        assert free.unwrapped.mujoco_renderer.camera_id == -1
