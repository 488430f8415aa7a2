import pytest

from streamlib.slots import InMemoryDataset, QueueDataset, Slot


@pytest.mark.parametrize("kind", [InMemoryDataset, QueueDataset])
def test_the_gpu_server_may_be_switched_off_but_not_on(kind):
    dataset = kind()
    dataset.init(batch_size=3, use_var=[Slot("label", "int64")])
    options = dataset._options
    dataset._set_use_ps_gpu(False)
    dataset._set_use_ps_gpu(0)
    assert dataset._options == options
    with pytest.raises(ValueError, match="use_ps_gpu is not supported"):
        dataset._set_use_ps_gpu(True)
