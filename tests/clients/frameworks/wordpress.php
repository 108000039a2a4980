<?php
// `install` creates a site. `serve` loads it, writes a post and lists the posts, as a page would.

foreach (['DB_NAME', 'DB_USER', 'DB_PASSWORD'] as $name) {
    define($name, getenv($name));
}
define('DB_HOST', getenv('DB_HOST') . ':' . getenv('DB_PORT'));
define('DB_CHARSET', 'utf8mb4');
define('ABSPATH', getenv('CLIENTS') . '/wordpress/usr/share/wordpress/');
define('WP_SITEURL', 'http://site.invalid');
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
$argv[1] === 'install' && define('WP_INSTALLING', true);
$table_prefix = 'wp_';

// The site sends no mail and makes no requests.
require ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_wp_mail', fn () => false);
add_filter('pre_http_request', fn () => new WP_Error('offline'));
require ABSPATH . 'wp-settings.php';

if ($argv[1] === 'install') {
    require ABSPATH . 'wp-admin/includes/upgrade.php';
    wp_install('Site', 'admin', 'admin@site.invalid', false, '', 'secret');
    exit;
}
wp_insert_post(['post_title' => 'hello', 'post_status' => 'publish']);
// It counts all the posts with SQL_CALC_FOUND_ROWS.
$page = new WP_Query(['posts_per_page' => 1, 'orderby' => 'ID']);
echo $page->found_posts === 2 ? $page->post->post_title : "$page->found_posts posts", "\n";
require __DIR__ . '/idle.php';
