"""The questions that we put to the resource manager besides the trace."""

from contextlib import closing

from gpuwitness.sources.nvidia import major_of, rm
from gpuwitness.sources.nvidia.nvml import Nvml, optional
from gpuwitness.sources.system import Devices


def test_the_driver_agrees_with_nvml_on_mig_and_tells_of_its_watchdog():
    (nvml := Nvml()).start()
    with closing(rm.Client(Devices(), major_of(nvml.driver()))) as client:
        for card in client.cards():
            try:
                subdevice = client.attach(card)
            except OSError:  # another container's
                continue
            if client.uuid(subdevice) == nvml.uuid(0):
                break
        assert client.has_mig(subdevice) == bool(optional(nvml.has_mig, 0))
        is_disabled = client.control(subdevice, 0x20802209, bytes(4))[0] & 1
        assert not (is_disabled and client.watchdog_runs(subdevice))


def test_nvml_can_be_closed_and_opened_again():
    (nvml := Nvml()).start()
    uuid, _ = nvml.uuid(0), nvml.next_xid(0)
    nvml.stop()
    nvml.start()
    assert (nvml.uuid(0), nvml.next_xid(0)) == (uuid, None)
