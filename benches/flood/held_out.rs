//! Workloads that were written after the everyday ones passed. Protection was corrected for
//! `small-pool` and `remote-calls`, and has not been changed for the others.

use crate::application::{Application, End, Kind};
use crate::cases::Bench;
use crate::measure::Way;
use crate::oltp::Oltp;

pub const CASES: &[&str] = &["small-pool", "remote-calls", "two-apps", "payments"];

impl Bench<'_> {
    /// A pool of 8 writes orders, until one request in three is an ad hoc scan of any size.
    pub async fn small_pool(&self) {
        let order = |number: usize| {
            let sql = format!(
                "UPDATE sbtest1 SET pad = 'o{number}' WHERE id = {}",
                number + 1
            );
            (Kind::Cheap, sql)
        };
        let request = |number: usize| {
            if !number.is_multiple_of(3) {
                return order(number);
            }
            let scan = self
                .reports
                .sized(self.mix, 0.3 + (number % 7) as f64 / 10.0, number);
            (
                Kind::Slow,
                scan.replace("COUNT(*)", &format!("COUNT(*) AS export{number}")),
            )
        };
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut app = Application::connect(self.db, &endpoint, 8).await;
            app.serve(3.0, 30.0, order).await;
            app.serve(8.0, 30.0, request).await;
            let requests = app.stop(self.db).await;
            let [orders, scans] = [Kind::Cheap, Kind::Slow].map(|kind| requests.of(kind, 3.0..8.0));
            [orders.percent_answered(), scans.answered()]
        };
        let (ways, columns) = (
            [Way::Direct, Way::Protected],
            ["orders answered, %", "scans answered"],
        );
        let medians = self.plan.measure(&ways, columns, run).await;
        medians.expect(
            "99% of orders succeed, and scans finish",
            |[orders, scans]| orders >= 99.0 && scans > 0.0,
        );
    }

    /// Two applications on accounts of their own. One floods its pool with sorts of two sizes.
    pub async fn two_apps(&self) {
        let page = |number: usize| {
            let sql = format!(
                "SELECT SUM(k) FROM sbtest1 WHERE id BETWEEN {number} AND {}",
                number + 200
            );
            (Kind::Cheap, sql)
        };
        let flooding = |number: usize| {
            if number % 6 < 5 {
                return page(number);
            }
            let rows = if number % 12 == 5 { 150_000 } else { 500_000 };
            (
                Kind::Slow,
                format!(
                    "SELECT id FROM sbtest1 WHERE id <= {rows} ORDER BY SHA2(REPEAT(pad, 9), 512) LIMIT 5"
                ),
            )
        };
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut shop = Application::connect_as(&self.db.bi, &endpoint, 5).await;
            let mut office = Application::connect(self.db, &endpoint, 16).await;
            tokio::join!(shop.serve(8.0, 100.0, page), async {
                office.serve(3.0, 70.0, page).await;
                office.serve(8.0, 70.0, flooding).await;
            });
            let [office, shop] = [office.stop(self.db).await, shop.stop(self.db).await];
            let [office, shop] = [office, shop].map(|it| it.of(Kind::Cheap, 3.0..8.0));
            [
                office.percent_answered(),
                shop.percent_answered(),
                1e3 * shop.percentile(99),
            ]
        };
        let columns = [
            "its own pages answered, %",
            "the other's answered, %",
            "their p99, ms",
        ];
        let medians = self
            .plan
            .measure(&[Way::Direct, Way::Protected], columns, run)
            .await;
        medians.expect("99% of both succeed", |[own, other, _]| {
            own.min(other) >= 99.0
        });
    }

    /// While OLTP fills the cores, a pool of 30 begins calls that wait 0.2 to 1.4 s for something remote.
    pub async fn remote_calls(&self) {
        let lookup = |number: usize| {
            (
                Kind::Cheap,
                format!("SELECT k FROM sbtest1 WHERE id = {}", number + 1),
            )
        };
        let request = |number: usize| {
            if !number.is_multiple_of(4) {
                return lookup(number);
            }
            let seconds = 0.2 + (number % 13) as f64 / 10.0;
            (
                Kind::Slow,
                format!("SELECT SLEEP({seconds:.1}) AS call{}", number % 3),
            )
        };
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let oltp = Oltp::start(self.db, &endpoint, self.mix, 8);
            let mut app = Application::connect(self.db, &endpoint, 30).await;
            app.serve(3.0, 40.0, lookup).await;
            app.serve(8.0, 40.0, request).await;
            let requests = app.stop(self.db).await;
            oltp.finish().await;
            let [lookups, calls] =
                [Kind::Cheap, Kind::Slow].map(|kind| requests.of(kind, 3.0..8.0));
            let lost = calls.count(End::Refused) + calls.count(End::NoConnection);
            [lookups.percent_answered(), lost, calls.percentile(50)]
        };
        let columns = [
            "lookups answered, %",
            "calls failed or refused",
            "median call, s",
        ];
        let medians = self
            .plan
            .measure(&[Way::Direct, Way::Protected], columns, run)
            .await;
        medians.expect("nothing fails or is refused", |[lookups, lost, _]| {
            lookups == 100.0 && lost == 0.0
        });
    }

    /// Beside OLTP, one pool of 24 serves pages, payments that wait for a gateway inside their
    /// transaction, and more exports than the server can bear.
    pub async fn payments(&self) {
        self.db
            .run(
                "CREATE PROCEDURE pay(account INT, gateway DOUBLE) BEGIN
                   START TRANSACTION;
                   UPDATE sbtest1 SET k = k + 1 WHERE id = account;
                   DO SLEEP(gateway);
                   UPDATE sbtest1 SET pad = 'paid' WHERE id = account;
                   COMMIT;
                 END",
            )
            .await;
        let page = |number: usize| {
            let sql = format!("SELECT c FROM sbtest1 WHERE id = {}", number + 1);
            (Kind::Cheap, sql)
        };
        let request = |number: usize| match number % 12 {
            0 | 6 => {
                let gateway = 0.3 + (number % 7) as f64 / 10.0;
                (
                    Kind::Call,
                    format!("CALL pay({}, {gateway:.1})", number + 1),
                )
            }
            3 => (Kind::Slow, self.reports.sized(self.mix, 0.6, number)),
            _ => page(number),
        };
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let oltp = Oltp::start(self.db, &endpoint, self.mix, 13);
            let mut app = Application::connect(self.db, &endpoint, 24).await;
            app.serve(3.0, 48.0, page).await;
            app.serve(13.0, 48.0, request).await;
            let requests = app.stop(self.db).await;
            oltp.finish().await;
            // The last seconds' payments may be cut off by the end of the case.
            let [pages, payments, exports] =
                [Kind::Cheap, Kind::Call, Kind::Slow].map(|kind| requests.of(kind, 3.0..12.0));
            [
                pages.percent_answered(),
                payments.percent_answered(),
                exports.answered(),
            ]
        };
        let columns = [
            "pages answered, %",
            "payments answered, %",
            "exports answered",
        ];
        let medians = self
            .plan
            .measure(&[Way::Direct, Way::Protected], columns, run)
            .await;
        medians.expect(
            "99% of pages and payments succeed, and exports finish",
            |[pages, payments, exports]| pages.min(payments) >= 99.0 && exports > 0.0,
        );
    }
}
