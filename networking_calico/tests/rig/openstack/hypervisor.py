"""nova-compute on a stand-in hypervisor, which waits for Neutron where libvirt's driver does.

Nova's own fake driver never waits for network-vif-plugged, so it would test nothing of port status.
"""

import sys
from pathlib import Path

# This comes first, because importing it chooses Nova's threading mode.
from nova.cmd import compute

# isort: split
from nova import exception
from nova.virt import fake
from oslo_config import cfg

from networking_calico.tests.rig.openstack.taps import Taps


class Hypervisor(fake.FakeDriverWithoutFakeNodes):
    """A VM whose metadata has `live_migration = fails` is rolled back after QEMU has started."""

    def __init__(self, virtapi, read_only=False):
        super().__init__(virtapi, read_only)
        self._taps = Taps(cfg.CONF.state_path)

    def get_host_ip_addr(self):
        return cfg.CONF.my_ip

    def spawn(self, context, instance, *args, network_info=(), **options):
        self._attach_and_wait(instance, network_info)
        super().spawn(context, instance, *args, **options)

    def destroy(self, context, instance, network_info, *args, **options):
        _remove(self._taps, network_info)
        super().destroy(context, instance, network_info, *args, **options)

    def power_off(self, instance, *args, **options):
        _remove(self._taps, instance.get_network_info())
        super().power_off(instance, *args, **options)

    def power_on(self, context, instance, network_info, *args, **options):
        _attach(self._taps, network_info)
        super().power_on(context, instance, network_info, *args, **options)

    def attach_interface(self, context, instance, image_meta, vif):
        _attach(self._taps, [vif])

    def detach_interface(self, context, instance, vif):
        _remove(self._taps, [vif])

    def migrate_disk_and_power_off(self, context, instance, *args, **options):
        self.power_off(instance)

    def finish_migration(self, context, migration, instance, disk_info, network_info, *args, **kw):
        _attach(self._taps, network_info)
        super().finish_migration(context, migration, instance, disk_info, network_info, *args, **kw)

    def finish_revert_migration(self, context, instance, network_info, *args, **options):
        self._attach_and_wait(instance, network_info)
        super().finish_revert_migration(context, instance, network_info, *args, **options)

    def live_migration(
        self, context, instance, dest, post_method, recover_method, block_migration, migrate_data
    ):
        """Nova calls this only after its own wait, so no QEMU is on the target before then."""
        vifs, target = instance.get_network_info(), Taps(Path(cfg.CONF.state_path).with_name(dest))
        _attach(target, vifs)
        if instance.metadata.get("live_migration") == "fails":
            _remove(target, vifs)
            recover_method(context, instance, dest, migrate_data)
        else:
            self.destroy(context, instance, vifs)
            post_method(context, instance, dest, block_migration, migrate_data)

    def _attach_and_wait(self, instance, vifs):
        events = [("network-vif-plugged", vif["id"]) for vif in vifs if not vif["active"]]
        with self.virtapi.wait_for_instance_event(
            instance, events, timeout=cfg.CONF.vif_plugging_timeout, error_callback=_fail
        ):
            _attach(self._taps, vifs)


def _attach(taps, vifs):
    for vif in vifs:
        taps.attach(vif["devname"])


def _remove(taps, vifs):
    for vif in vifs:
        taps.remove(vif["devname"])


def _fail(event_name, instance):
    raise exception.VirtualInterfaceCreateException


if __name__ == "__main__":
    # Nova loads drivers only from its own package.
    sys.modules["nova.virt.waiting"] = sys.modules[__name__]
    compute.main()
