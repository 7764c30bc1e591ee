"""A real libvirtd on a compute host, and the Nova that drives it."""

import uuid
from pathlib import Path

from networking_calico.tests.rig.openstack.nova import Nova
from networking_calico.tests.rig.process import script

_TCP_PORT = 16509
_DEBIANS_MODULES = Path("/usr/lib/python3/dist-packages")
# No AppArmor, cgroups, udev or virtlogd serves these hosts.
_QEMU_CONF = (
    'security_driver = "none"',
    "cgroup_controllers = []",
    "namespaces = []",
    'stdio_handler = "file"',
    "max_core = 0",
)


def start_libvirtd(host, all_hosts):
    """It listens on the host's link with no login, for the other hosts' migrations."""
    _hide_kvm(host)
    # Debian makes QEMU's user in libvirt-daemon-system, which would also install services.
    host.run("sh", "-c", "id libvirt-qemu || useradd --system --user-group libvirt-qemu")
    # Empty folders hide the machine's own guests, if it has any.
    for folder in ("/etc/libvirt", "/var/lib/libvirt", "/var/lib/nova"):
        host.mount_empty_folder(folder)
    host.run("mkdir", "/var/lib/nova/instances")
    host.write("/etc/hosts", ["127.0.0.1 localhost", *(f"{h.address} {h.name}" for h in all_hosts)])
    host.write("/etc/libvirt/qemu.conf", _QEMU_CONF)
    host.write(
        "/etc/libvirt/libvirtd.conf",
        [
            "listen_tls = 0",
            "listen_tcp = 1",
            f'listen_addr = "{host.address}"',
            'auth_tcp = "none"',
            'auth_unix_rw = "none"',
            # libvirt refuses to migrate between hosts that have the same one.
            f'host_uuid = "{uuid.uuid4()}"',
        ],
    )
    host.keep_running(
        host.daemon("libvirtd", ["libvirtd", "--listen"], ready=lambda: host.listens_on(_TCP_PORT))
    )


def domains(host):
    """The IDs of the VMs that libvirt knows there, running or not."""
    return host.run("virsh", "--connect=qemu:///system", "list", "--all", "--uuid").split()


class LibvirtNova(Nova):
    """Each compute runs Nova's libvirt driver on its host, under QEMU's software emulation."""

    def __init__(self, hosts, folder, databases, keystone, rabbitmq):
        self._hosts = hosts
        # libvirt's binding has no wheel. Debian's other modules must not shadow the virtualenv's.
        self._binding = folder / "libvirt-binding"
        self._binding.mkdir(parents=True)
        for module in _DEBIANS_MODULES.glob("libvirt*"):
            (self._binding / module.name).symlink_to(module)
        super().__init__(folder, databases, keystone, rabbitmq)

    def hypervisor(self, host):
        host = self._hosts[host]
        command = host.command("env", f"PYTHONPATH={self._binding}", script("nova-compute"))
        return command, {
            "DEFAULT": {
                "compute_driver": "libvirt.LibvirtDriver",
                "my_ip": host.address,
                # A migration needs the same path on both hosts. Each has its own /var.
                "state_path": "/var/lib/nova",
                # The guest ignores its power button.
                "shutdown_timeout": 1,
            },
            "libvirt": {"virt_type": "qemu", "cpu_mode": "none"},
            "nova_sys_admin": {"helper_command": script("privsep-helper")},
            "oslo_concurrency": {"lock_path": "/var/lib/nova/locks"},
        }


def _hide_kvm(host):
    """Make every machine run the guests alike, whether or not it has KVM.

    The cover is a file that QEMU's user can't open. With /dev/null as the cover, libvirt would
    believe in KVM and probe QEMU again at each call, which adds some 8 s to a guest's start.
    """
    if host.has_file("/dev/kvm"):
        host.run("install", "--mode=0", "/dev/null", "/run/no-kvm")
        host.run("mount", "--bind", "/run/no-kvm", "/dev/kvm")
