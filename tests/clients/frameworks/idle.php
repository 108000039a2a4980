<?php

for (touch(getenv('IDLE')); file_exists(getenv('IDLE')); clearstatcache()) {
    usleep(20_000);
}
