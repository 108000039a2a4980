# A trial set-up, with passwords that are no secret: docker compose -f docker/compose.yaml up
#
#   mysql -h 127.0.0.1 -P 3307 -u app -papp shop
#   docker compose -f docker/compose.yaml exec proxy wlm-proxy sql 'wlm status'
#   http://127.0.0.1:3308/
name: wlm-proxy

services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: shop
      MYSQL_USER: app
      MYSQL_PASSWORD: app
    volumes:
      - mysql:/var/lib/mysql
      - ./control-account.sql:/docker-entrypoint-initdb.d/control-account.sql:ro
    healthcheck:
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]
      interval: 5s
      start_period: 2m

  proxy:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      WLM_BACKEND: mysql://wlm@mysql:3306
      WLM_BACKEND_PASSWORD: wlm-secret
      WLM_HTTP: 0.0.0.0:3308
    ports:
      - 127.0.0.1:3307:3307
      - 127.0.0.1:3308:3308
    volumes:
      - proxy:/var/lib/wlm-proxy
    read_only: true
    cap_drop: [ALL]
    # Longer than shutdown_grace, so that the history is saved.
    stop_grace_period: 20s
    depends_on:
      mysql:
        condition: service_healthy

volumes:
  mysql:
  proxy:
