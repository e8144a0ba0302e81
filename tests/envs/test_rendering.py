import jobs
from oarlock.envs.rendering import make_rendering


def test_the_camera_follows_a_runner_unless_another_is_named(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    tasks = jobs.task("HalfCheetah-v5"), jobs.task("HalfCheetah-v5", "+env.kwargs.camera_id=-1")
    following, free = (make_rendering(task).unwrapped for task in tasks)
    assert following.model.camera(following.mujoco_renderer.camera_id).name == "track"
    assert free.mujoco_renderer.camera_id == -1
