"""What a transaction records when it takes several steps."""


def membership(site, models):
    return models.SecurityGroupPortBinding(port_id=site.ports[0], security_group_id=site.groups[0])


def leave_group(session, site, models):
    session.delete(session.get(models.SecurityGroupPortBinding, (site.ports[0], site.groups[0])))
    session.flush()


def test_a_plain_row_that_is_already_written_does_not_hide_a_closing_one(site, models):
    with site.transaction() as recorded:
        port = recorded.session.get(models.Port, site.ports[0])
        with recorded.session.begin_nested():
            port.mac_address = "fa:16:3e:ff:ff:ff"
        port.admin_state_up = False

    assert recorded.closes_for("port", site.ports[0]) == ["", site.projects[0]]


def test_a_row_that_the_last_flush_puts_back_closes_nothing(site, models):
    with site.transaction() as recorded:
        leave_group(recorded.session, site, models)
        recorded.session.add(membership(site, models))

    assert recorded.closes_for("port", site.ports[0]) == [""]


def test_a_row_that_is_put_back_in_a_savepoint_that_fails_still_closes(site, models):
    with site.transaction() as recorded:
        leave_group(recorded.session, site, models)
        savepoint = recorded.session.begin_nested()
        recorded.session.add(membership(site, models))
        recorded.session.flush()
        savepoint.rollback()

    assert recorded.closes_for("port", site.ports[0]) == [site.projects[0]]


def test_rows_that_a_rollback_to_a_savepoint_removes_are_written_again(site, models):
    with site.transaction() as recorded:
        leave_group(recorded.session, site, models)
        outer = recorded.session.begin_nested()
        recorded.session.connection()  # SQLAlchemy sends SAVEPOINT only on first use.
        recorded.session.begin_nested().commit()
        outer.rollback()

    assert recorded.closes_for("port", site.ports[0]) == [site.projects[0]]


def test_an_object_with_no_project_closes_too(site, models):
    with site.transaction() as recorded:
        groups = recorded.session.query(models.SecurityGroup).filter_by(id=site.groups[0])
        groups.update({"project_id": ""})
        groups.delete()

    assert recorded.closes_for("group", site.groups[0]) == ["-"]
