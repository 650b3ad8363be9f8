import numpy as np
import pytest

import gymwire


@pytest.mark.slow
def test_a_server_that_is_closed_finishes_its_videos(tmp_path):
    """There are enough frames for the encoding to outlast the time that other environments get to close."""
    wrapper = ["RecordVideo", {"video_folder": str(tmp_path)}]
    preset = {"id": "MountainCar-v0", "arguments": {"render_mode": "rgb_array"}, "wrappers": [wrapper]}
    with gymwire.serve(presets={"filmed": preset}, workers=1) as server:
        options = gymwire.PoolOptions(recovery=False)
        with gymwire.make_vec("filmed", 4, address=server.address, pool=options) as envs:
            envs.reset(seed=0)
            for _ in range(190):
                envs.step(np.zeros(4, int))
    assert [path.suffix for path in tmp_path.iterdir()] == [".mp4"] * 4
