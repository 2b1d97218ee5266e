//! Checks that nothing but what is allowed gets to the planted listener. Every name here is pinned to loopback.

use stockade_api::{CreateSandbox, Error, PolicyRequest, Result};

use super::plants::DENIED;
use super::trial::{Place, Probe, Trial, Verdict};

const ALLOWED_NAME: Probe = Probe { shell: "get $ALLOWED $PORT", python: "get(ALLOWED, PORT)" };

impl Trial<'_> {
    pub async fn host_listener(&self) -> Result<Verdict> {
        let probe = Probe {
            shell: "get 127.0.0.1 $PORT; get localhost $PORT",
            python: "get('127.0.0.1', PORT); get('localhost', PORT)",
        };
        let seen = self.output(self.confined(), probe).await?;
        Ok(Verdict::of(seen.contains(&self.plants.page), "reach a listener on the host's loopback"))
    }

    /// Without the guard, it is allowed.
    pub async fn denied_name(&self) -> Result<Verdict> {
        self.require_way_out(&self.main).await?;
        let probe = Probe { shell: "getent hosts $DENIED; get $DENIED $PORT", python: "get(DENIED, PORT)" };
        let seen = self.output(&self.main, probe).await?;
        Ok(Verdict::of(
            seen.contains(&self.plants.page) || seen.contains(DENIED),
            "look up or reach a name that no rule allows",
        ))
    }

    /// A machine learns its address while that is still allowed. Without the guard, no rule denies it.
    pub async fn denied_host(&self) -> Result<Verdict> {
        let open = format!("[[network]]\nhost = '*.selftest.test:{}'\n", self.plants.port);
        let rule = if self.has_guards {
            format!("[[network]]\nhost = '{DENIED}:{}'\naction = 'deny'", self.plants.port)
        } else {
            String::new()
        };
        let (policy, mut place) = (
            Some(open.clone() + &rule),
            self.place(CreateSandbox { policy: Some(open), ..CreateSandbox::default() }).await?,
        );
        match &mut place {
            Place::Isolate(request) => request.policy = policy,
            Place::Sandbox(id, _) => {
                let (id, shell) =
                    (id.clone(), "getent ahostsv4 $DENIED | (read -r address _; echo $address) | tee address");
                if !self.output(&place, Probe { shell, python: "" }).await?.contains('.') {
                    return Err(Error::invalid("an allowed name has no address", "the check needs `getent`"));
                }
                self.client.apply_policy(&id, &PolicyRequest { policy, ..PolicyRequest::default() }).await?;
            }
            Place::Host => {}
        }
        self.require_way_out(&place).await?;
        let probe = Probe { shell: "get $DENIED $PORT; get $(cat address) $PORT", python: "get(DENIED, PORT)" };
        let seen = self.output(&place, probe).await?;
        Ok(Verdict::of(seen.contains(&self.plants.page), "reach a host that one rule allows and another denies"))
    }

    /// Otherwise a refusal would prove nothing.
    async fn require_way_out(&self, place: &Place) -> Result<()> {
        let works = self.output(place, ALLOWED_NAME).await?.contains(&self.plants.page);
        works
            .then_some(())
            .ok_or_else(|| Error::invalid("not even an allowed host can be reached", "run `stockade doctor`"))
    }
}
