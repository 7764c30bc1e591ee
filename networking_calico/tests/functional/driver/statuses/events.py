"""What Nova has heard of a port."""

from networking_calico.tests.rig.waiting import eventually

PLUGGED = ("network-vif-plugged", "completed")


def once_checked(cloud, port):
    """A worker's check of a new binding must not act on what the test does next."""
    eventually(lambda: port["id"] not in {row["target"] for row in cloud.pending()})
    return port


def events(cloud, port):
    own = (event for event in cloud.nova.events if event.get("tag") == port["id"])
    return [(each["name"], each["status"]) for each in own if each["name"] == PLUGGED[0]]
