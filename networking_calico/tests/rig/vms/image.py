"""The guest's image: Debian's cloud kernel, and a ramdisk with busybox."""

import shutil

from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.process import run

ECHO_PORT = 7000
# Of the tests' one subnet.
GATEWAY = "10.65.0.1"

# tools/test-vms unpacks the two packages here.
_PACKAGES = CHECKOUT / ".venvs/guest"
# In the order in which they can be loaded.
_MODULES = (
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
)

_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
for module in {" ".join(_MODULES)}; do insmod /$module.ko; done
# All interfaces are in one subnet. Each must speak only for its own address.
sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2
nc -ll -p {ECHO_PORT} -e /greet-and-echo &
# An interface may be plugged in at any time.
while :; do
    for interface in $(ls /sys/class/net | grep ^eth); do
        if ! ip -4 address show $interface | grep -q inet; then
            ip link set $interface up
            udhcpc -f -q -n -t 3 -T 1 -i $interface -s /use-lease
        fi
    done
    sleep 1
done
"""
# Felix drops a packet that leaves by another port than its source address's, so each address has
# a routing table of its own.
_USE_LEASE = """#!/bin/sh
if [ $1 = bound ]; then
    table=10${interface#eth}
    ip address add $ip/$mask dev $interface
    ip route add default via $router dev $interface table $table
    ip rule add from $ip table $table
fi
"""
_GREET_AND_ECHO = f"""#!/bin/sh
cat /proc/sys/kernel/random/boot_id
echo $(awk '$1 == "{GATEWAY}" {{print $4}}' /proc/net/arp | sort)
exec cat
"""


def upload_image(glance, folder):
    """Return the ID of an image with an empty disk, which names the kernel and the ramdisk."""
    # Glance refuses a kernel in the format "raw", so all three have Amazon's formats.
    return _upload(
        glance,
        "ami",
        bytes(2**20),
        kernel_id=_upload(glance, "aki", _kernel()),
        ramdisk_id=_upload(glance, "ari", _ramdisk(folder)),
        # The kernel's check of its timer can fail on a loaded machine.
        os_command_line="console=ttyS0 quiet no_timer_check",
    )


def _kernel():
    [path] = _PACKAGES.glob("boot/vmlinuz-*")
    kernel = path.read_bytes()
    # With its boot signature, Nova on a migration's target takes the file for a disk with a bad
    # partition table ("Safety checks failed: mbr"). QEMU has no need of the signature.
    return kernel[:510] + bytes(2) + kernel[512:]


def _ramdisk(folder):
    root = folder / "root"
    for name in ("bin", "dev", "proc", "sys"):
        (root / name).mkdir(parents=True)
    shutil.copy(next(_PACKAGES.glob("**/bin/busybox")), root / "bin")
    for module in _MODULES:
        shutil.copy(next(_PACKAGES.rglob(f"{module}.ko")), root)
    scripts = {"init": _INIT, "use-lease": _USE_LEASE, "greet-and-echo": _GREET_AND_ECHO}
    for name, text in scripts.items():
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    archive = folder / "ramdisk"
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    run("cpio", "--create", "--format=newc", f"--file={archive}", input=names, cwd=root)
    return archive.read_bytes()


def _upload(glance, disk_format, data, **properties):
    formats = {"disk_format": disk_format, "container_format": disk_format}
    image = glance.post("v2/images", name=disk_format, visibility="public", **formats, **properties)
    headers = {"Content-Type": "application/octet-stream"}
    glance.adapter.put(f"v2/images/{image['id']}/file", data=data, headers=headers)
    return image["id"]
