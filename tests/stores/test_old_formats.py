import shutil
from pathlib import Path

import numpy as np
import pytest

import jobs
import oarlock


@pytest.mark.slow
def test_a_run_of_format_2_acts_and_resumes_in_mid_episode():
    shutil.copytree(Path(__file__).with_name("format_2"), "run")
    assert oarlock.load_policy("run/checkpoints/step_32").act(np.zeros(3)).shape == (1,)
    oarlock.train("run_dir=run", "resume=true", "total_steps=64")
    assert "Resuming from step 32" in jobs.log("run")
    whole = jobs.train("whole", *jobs.TINY_PPO, "env.count=2", "total_steps=64")
    np.testing.assert_allclose(jobs.weights("run"), jobs.weights(whole), rtol=1e-3, atol=1e-4)
