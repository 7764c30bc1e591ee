# An RPM distribution defines python3_version itself. tools/build-rpms defines it on Debian.
%global sitelib %{_prefix}/lib/python%{python3_version}/site-packages
%global manual %{_datadir}/doc/%{name}

Name:           networking-calico
# Calico publishes packages under the same names with higher versions. This outranks their epoch.
Epoch:          10
Version:        1.2.0
Release:        1%{?dist}
Summary:        Neutron ML2 driver for Calico - Python library
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz
BuildArch:      noarch

BuildRequires:  python3-devel >= 3.10
BuildRequires:  python3-pbr
BuildRequires:  python3-pip
BuildRequires:  python3-setuptools
BuildRequires:  python3-wheel

# As in requirements.txt, but with no trailing ".0": to rpm, 9.4 is older than 9.4.0.
Requires:       python(abi) = %{python3_version}
Requires:       python3dist(alembic) >= 1.9
Requires:       python3dist(cachetools) >= 5.2
Requires:       python3dist(etcd3gw) >= 2.4
Requires:       python3dist(keystoneauth1) >= 5.6
Requires:       python3dist(netaddr) >= 0.8
Requires:       python3dist(neutron-lib) >= 3.11
Requires:       python3dist(oslo-config) >= 9.4
Requires:       python3dist(oslo-context) >= 5.3
Requires:       python3dist(oslo-db) >= 15
Requires:       python3dist(oslo-log) >= 5.5
Requires:       python3dist(oslo-service) >= 3.3
Requires:       python3dist(prometheus-client) >= 0.19
Requires:       python3dist(pyparsing) >= 3.0.9
Requires:       python3dist(pyroute2) >= 0.7.3
Requires:       python3dist(pyyaml) >= 6
Requires:       python3dist(requests) >= 2.28
Requires:       python3dist(sqlalchemy) >= 1.4.50
Requires:       python3dist(tenacity) >= 8.2
Requires:       python3dist(urllib3) >= 1.26.5
# Versions below our epoch are Calico's packages.
Conflicts:      calico-compute < %{epoch}:0
Conflicts:      calico-control < %{epoch}:0
Conflicts:      calico-dhcp-agent < %{epoch}:0
Conflicts:      calico-resync < %{epoch}:0

%description
The driver keeps Calico's etcd datastore equal to Neutron's database. It is an
independent implementation of the control-node side of Calico for OpenStack.

This package holds the Python library and the manual.

%package -n calico-control
Summary:        Neutron ML2 driver for Calico - control node metapackage
Requires:       %{name} = %{epoch}:%{version}-%{release}
Requires:       calico-resync = %{epoch}:%{version}-%{release}
Requires:       openstack-neutron >= 1:24
Requires:       openstack-neutron-ml2
# Only some releases have this package. In the others, neutron-server runs the background jobs.
Recommends:     openstack-neutron-periodic-workers

%description -n calico-control
Install this metapackage on each host that runs the Neutron server. It changes
no configuration and restarts no service.

%package -n calico-resync
Summary:        Neutron ML2 driver for Calico - operators' commands
Requires:       %{name} = %{epoch}:%{version}-%{release}
Recommends:     python3dist(pymysql)
# Calico's package may own the command's path.
Conflicts:      calico-control < %{epoch}:0

%description -n calico-resync
calico-resync compares Calico's etcd datastore with Neutron's database, and
reports or repairs every difference. calico-neutron shows the driver's health,
explains why a VM is offline, and traces a packet through its policies.
Neither needs a running Neutron server.

%package -n calico-dhcp-agent
Summary:        DHCP agent for OpenStack VMs under Calico
Requires:       %{name} = %{epoch}:%{version}-%{release}
Requires:       dnsmasq >= 2.81

%description -n calico-dhcp-agent
The agent reads Calico's etcd datastore, and runs dnsmasq to give this host's
VMs their addresses, routes and names. It needs no Neutron, database or message
bus, and works with this project's Neutron driver and with Calico's own.

%package -n calico-compute
Summary:        Calico for OpenStack - compute node metapackage
Requires:       calico-dhcp-agent = %{epoch}:%{version}-%{release}
Requires:       calico-felix

%description -n calico-compute
Install this metapackage on each host that runs VMs. It brings in Calico's
Felix and the DHCP agent, and turns on IPv4 and IPv6 forwarding at boot.

%prep
%setup -q

%build
# With --target, the layout is the same whichever distribution's Python builds it.
/usr/bin/python3 -m pip install --no-index --no-deps --no-build-isolation --no-compile \
    --no-cache-dir --target staged .
# The tests start real servers, and run from a checkout. The other two name paths of this build.
rm -r staged/networking_calico/tests staged/*.dist-info/RECORD staged/*.dist-info/direct_url.json

%install
mkdir -p %{buildroot}%{sitelib} %{buildroot}%{manual}/etc
cp -r staged/networking_calico* %{buildroot}%{sitelib}
cp -r staged/bin staged/share %{buildroot}%{_prefix}
install -D -m 644 -t %{buildroot}%{_mandir}/man1 debian/*.1
install -D -m 644 -t %{buildroot}%{_mandir}/man8 debian/*.8
gzip -9n %{buildroot}%{_mandir}/man?/*
install -D -m 644 -t %{buildroot}%{_prefix}/lib/systemd/system etc/systemd/*
install -D -m 644 -t %{buildroot}%{_prefix}/lib/sysctl.d etc/sysctl.d/*
# The manual keeps the checkout's layout, so that its relative links work.
cp -r *.rst LICENSE docs %{buildroot}%{manual}
ln -s ../../../%{name} %{buildroot}%{manual}/etc/neutron
ln -s ../../../%{name}/prometheus %{buildroot}%{manual}/etc/prometheus
ln -s ../../../%{name}/systemd %{buildroot}%{manual}/etc/systemd

# Without systemd's macros, which Debian's rpm lacks. The dnsmasqs outlive the service.
%preun -n calico-dhcp-agent
if [ "$1" = 0 ]; then
    systemctl disable --now calico-dhcp-agent.service || :
    calico-dhcp-agent --config-file /etc/neutron/neutron.conf --clean-up || :
fi

%posttrans -n calico-dhcp-agent
systemctl daemon-reload && systemctl try-restart calico-dhcp-agent.service || :

%files
%license LICENSE
%{sitelib}/networking_calico*
%{_datadir}/%{name}
%doc %{manual}

%files -n calico-control

%files -n calico-resync
%{_bindir}/calico-neutron
%{_bindir}/calico-resync
%{_mandir}/man1/calico-*
%{_prefix}/lib/systemd/system/calico-neutron-status.*

%files -n calico-dhcp-agent
%{_bindir}/calico-dhcp-agent
%{_mandir}/man8/calico-*
%{_prefix}/lib/systemd/system/calico-dhcp-agent.service

%files -n calico-compute
%{_prefix}/lib/sysctl.d/*
