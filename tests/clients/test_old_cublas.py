"""The real cuBLAS 10.1 is what makes a new GPU compile PTX for minutes."""

from harness import ROOT


def test_its_architectures_are_read(bench):
    library = ROOT / ".deps/clients/old_cublas/libcublas.so.10"
    machine_code, ptx_images = bench.untraced(
        [bench.build / "clients/device_code", library]
    ).stdout.splitlines()
    architectures = [int(number) for number in machine_code.split()]
    assert (min(architectures), max(architectures), int(ptx_images)) == (30, 75, 145)
