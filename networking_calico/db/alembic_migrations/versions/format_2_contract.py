"""Start the contract branch, which ``neutron-db-manage`` requires of every project."""

revision = "calico_2_contract"
down_revision = None
branch_labels = ("contract",)


def upgrade() -> None:
    """Format 2 only adds."""
