"""Real services for tests and benchmarks: on loopback, on free ports, with throwaway data.

    fixture    outside pytest                                        gives
    mysql      with tests.services.mysql.mysql_server(*flags)        DatabaseServer
    mariadb    with tests.services.mysql.mariadb_server(*flags)      DatabaseServer
    postgres   with tests.services.postgres.postgres_server(*pairs)  DatabaseServer
    kafka      with tests.services.kafka.kafka_broker(settings)      Kafka
    redis      with tests.services.redis.redis_server()              Redis, with `url`
    page       with tests.services.browser.browser_page()            a Playwright page
    webhook    with tests.services.inboxes.Webhook()                 `url`, and `take()` of messages
    mailbox    with tests.services.inboxes.Mailbox()                 the same, by e-mail
    official   tests.services.official.official_client()             Official

Servers last for the session. Each has `host`, `port`, `host_port`, `stop()`, `kill()`, `start()`
and `restart()`, which keep the port and the data. A test that stops one need not start it again.

    db = mysql.create_database()           # name, url, engine, execute(*sql), drop()
    reader = db.reader(password="p@ss/:")  # the same, through a user who may only SELECT
    source = {"database_connection": reader.connection}
    mysql.execute("SHOW DATABASES")        # as the admin: mysql.username, mysql.password

    topic = kafka.create_topic(partitions=3, config={"cleanup.policy": "compact"})
    Producer({"bootstrap.servers": kafka.bootstrap})
    Producer({"bootstrap.servers": kafka.sasl_bootstrap, **kafka.plain_config})
    # or kafka.oauth_config, with oauth_cb tests.services.kafka:unsecured_token

    official.run_cli("ingest", "-c", recipe, env={...})  # a CompletedProcess
    official.run_python("print(...)", *argv)             # its standard output
    official.command("ingest", "-c", recipe)             # the command line alone

The fixture `database` runs a test on a new database of MySQL, MariaDB and PostgreSQL in turn.

To add a service, use `process.Process` and `cache.cached` or `cache.maven_jars`, and raise
`process.Unavailable` with what to install: the test is then skipped, or fails if CI=true.
"""
