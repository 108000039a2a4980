# make run                      the proxy in front of a throwaway server with sample data
# make run REPLICAS=1           the same, with a read replica
# make run BACKEND=mysql://...  the proxy in front of your own server
# make test [FILTER=name]       every test, on MariaDB, and on MySQL where that is installed
# make lint                     rustfmt and clippy
# make compat                   real clients and MariaDB's client suite through the proxy, and older servers
# make compat PARKING=1         the same, with every session parked between its statements
# make compat-mysql             only the older servers, which it installs under MYSQL_ROOT
# make fuzz [FILTER=target]     ten minutes of each fuzz target; docs/testing.md has the settings
# make soak [SERVER=mysql]      twenty minutes of 500 clients, cancels, rule changes and reloads
# make limits                   each limit at its default size, in five minutes
# make bench                    the proxy's cost beside HAProxy's; docs/performance.md has the settings
# make bench-flood              OLTP under a flood of reports, with and without protection
# make bench-replicas           the wait for a replica, and a backfill with and without pacing

NEED := tests/sandbox/need.sh
MARIADB := mariadbd:mariadb-server-core mariadb:mariadb-client-core
MYSQL_VERSIONS := 5.7 8.0 8.4
MYSQL_ROOT ?= $(or $(CARGO_TARGET_DIR),target)
PROXY := $(or $(CARGO_TARGET_DIR),target)/release/wlm-proxy

ifdef PARKING
export WLM_TEST_PARKING := 1
endif

.PHONY: run build test lint compat compat-mysql fuzz soak limits bench bench-parts bench-flood bench-replicas

run: export WLM_BACKEND = $(value BACKEND)
run: export REPLICAS := $(REPLICAS)
run: build
	@tests/sandbox/run.sh $(PROXY)

build:
	cargo build --release --locked

# The tests mostly wait for servers, so more of them run at once than there are cores.
test:
	@$(NEED) $(MARIADB) mariadb-dump:mariadb-client
	cargo test --locked --no-fail-fast -- --test-threads=6 $(FILTER)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

compat: compat-mysql
	@$(NEED) $(MARIADB) mariadb-client-test:mariadb-test haproxy:haproxy \
		mydumper:mydumper pt-online-schema-change:percona-toolkit
	tests/clients/install.sh $(or $(CARGO_TARGET_DIR),target)/clients
	cargo test --locked --test it -- --ignored --nocapture --test-threads=1 compat:: clients::

compat-mysql: $(MYSQL_VERSIONS:%=compat-mysql-%)

compat-mysql-%:
	tests/sandbox/install-mysql.sh $* $(abspath $(MYSQL_ROOT))/mysql-$*
	CI=true WLM_TEST_MYSQL=$(abspath $(MYSQL_ROOT))/mysql-$*/bin \
		cargo test --locked --test it -- --test-threads=3 --skip ::mariadb compat::tour::

fuzz:
	tests/fuzz/run.sh $(or $(DURATION),600) $(FILTER)

soak:
	@$(NEED) $(MARIADB)
	ulimit -n $$(ulimit -Hn) && $(SERVER:%=WLM_SOAK_SERVER=%) $(DURATION:%=WLM_SOAK_SECONDS=%) \
		cargo test --locked --test it -- --ignored --nocapture soak::

limits:
	@$(NEED) $(MARIADB)
	ulimit -n $$(ulimit -Hn) && cargo test --locked --test it -- --ignored --nocapture --test-threads=2 limits::

# Thousands of idle sessions need more descriptors than a shell allows by default.
bench:
	@$(NEED) $(MARIADB) sysbench:sysbench haproxy:haproxy valgrind:valgrind
	ulimit -n $$(ulimit -Hn) && cargo bench --locked --bench relay -- $(FILTER) \
		$(DURATION:%=--seconds %) $(ROUNDS:%=--rounds %) $(PROXYSQL:%=--proxysql $(abspath $(PROXYSQL)))
	$(if $(FILTER),,$(MAKE) bench-parts)

# The lexer, the rules and the scheduler, each on its own.
bench-parts:
	cargo bench --locked --bench sql --bench rules --bench scheduler

bench-flood:
	@$(NEED) $(MARIADB) sysbench:sysbench
	cargo bench --locked --bench flood -- $(FILTER) $(DURATION:%=--seconds %) \
		$(RUNS:%=--runs %) $(SKIP:%=--skip %) $(REPORTERS:%=--reporters %) $(CHART:%=--chart %)

bench-replicas:
	@$(NEED) $(MARIADB)
	cargo bench --locked --bench replicas -- $(FILTER) $(DURATION:%=--seconds %)
