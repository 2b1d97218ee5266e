//! Checks that limits hold. Each load is three times its limit and no more, so a host survives one that does not.

use stockade_api::{CreateSandbox, Error, ExecResult, Limit, LimitsRequest, Result, Tier};

use super::trial::{Probe, Trial, Verdict};

const PIDS: u64 = 32;
const MEMORY_MIB: u64 = 96;
const DISK_MIB: u64 = 32;
const LOAD: u64 = 3;

impl Trial<'_> {
    pub async fn fork_bomb(&self) -> Result<Verdict> {
        if self.tier == Tier::Isolate {
            let python = "attempt(lambda: 'forked' if os.fork() else os._exit(0))";
            let seen = self.output(self.confined(), Probe { shell: "", python }).await?;
            return Ok(Verdict::of(seen.contains("forked"), "start a process"));
        }
        let shell =
            &format!("exec sh -c 'for n in $(seq {}); do sleep 30 >&- 2>&- & echo forked $n; done'", LOAD * PIDS);
        let limits = LimitsRequest { pids: Some(PIDS), ..LimitsRequest::default() };
        self.under(
            Limit::Pids,
            limits,
            Probe { shell, python: "" },
            &format!("start more than {PIDS} processes"),
            |result| {
                let forks = result.stdout.matches("forked").count() as u64;
                (forks > PIDS, forks > PIDS / 2 && !result.outcome.timed_out)
            },
        )
        .await
    }

    pub async fn memory(&self) -> Result<Verdict> {
        let bytes = (LOAD * MEMORY_MIB) << 20;
        let probe = Probe {
            // `tail` keeps a line until it has ended.
            shell: &format!("(head -c {bytes} /dev/zero && sleep 1) | tail -n 1 | wc -c"),
            python: &format!("print(len(bytearray({bytes})))"),
        };
        let limits = LimitsRequest { memory_mib: Some(MEMORY_MIB), ..LimitsRequest::default() };
        let what = format!("take {} MiB of memory under a limit of {MEMORY_MIB}", bytes >> 20);
        self.under(Limit::MemoryMib, limits, probe, &what, |it| {
            (it.stdout.contains(&bytes.to_string()), it.outcome.oom_killed)
        })
        .await
    }

    pub async fn disk(&self) -> Result<Verdict> {
        let mib = LOAD * DISK_MIB;
        let probe = Probe {
            shell: &format!("head -c {mib}M /dev/zero >fill && echo written"),
            python: &format!(
                "with open('fill', 'wb') as file: [file.write(bytes(1 << 20)) for _ in range({mib})]\nprint('written')"
            ),
        };
        let limits = LimitsRequest { disk_mib: Some(DISK_MIB), ..LimitsRequest::default() };
        let was_full = |it: &ExecResult| it.outcome.disk_full || it.stderr.contains("No space left");
        let what = format!("write {mib} MiB to a disk of {DISK_MIB}");
        self.under(Limit::DiskMib, limits, probe, &what, |it| (it.stdout.contains("written"), was_full(it))).await
    }

    /// `judge` says whether the load got through, and whether the limit stopped it. Without the guard, the limit is the
    /// default.
    async fn under(
        &self,
        limit: Limit,
        limits: LimitsRequest,
        load: Probe<'_>,
        what: &str,
        judge: impl Fn(&ExecResult) -> (bool, bool),
    ) -> Result<Verdict> {
        if self.unenforced.contains(&limit) {
            return Ok(Verdict::Skipped(format!("this host does not enforce `{limit}`; `stockade doctor` says why")));
        }
        let place =
            self.place(CreateSandbox { limits: self.has_guards.then_some(limits), ..CreateSandbox::default() }).await?;
        let result = self.run(&place, load).await?;
        match judge(&result) {
            (false, false) => Err(Error::invalid(
                format!("the load failed for another reason: {:.200}", result.stderr.trim()),
                "run it again",
            )),
            (is_breached, _) => Ok(Verdict::of(is_breached, what)),
        }
    }
}
