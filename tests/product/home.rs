//! The `host` template's home, which a root server's containers have straight from their disks.

use crate::harness::*;
use crate::need;

const ONLY_THERE: &str = "only a root server's containers have such a home";
const KIND: &str = "findmnt -no FSTYPE -T /home/user";

fn as_root(stockade: &Stockade, id: &str, script: &str) -> String {
    stockade.ok(&["exec", "--user", "root", id, "--", "bash", "-c", &format!("cd /; {script}")])
}

#[test]
fn it_lasts_is_copied_and_shows_in_a_diff_as_any_folder_does() {
    need!(is_root() && tier() == "container", ONLY_THERE);
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    assert_eq!(stockade.stdout(&id, &format!("{KIND}; stat -c %U . /home; ls -A")), "ext4\nuser\nroot\n");
    assert!(stockade.ok(&["diff", &id, "--path", "/home"]).contains(" 0 changes"));

    stockade.stdout(&id, "mkdir /tmp/moved; echo kept > /tmp/moved/file; mv /tmp/moved .");
    assert!(stockade.ok(&["diff", &id, "--path", "/home"]).contains("moved/file"));
    stockade.ok(&["snapshot", "create", &id, "--name", "copy"]);
    stockade.ok(&["stop", &id]);
    for id in [id, stockade.create(&["--template", "copy"])] {
        assert_eq!(stockade.stdout(&id, &format!("{KIND}; cat moved/file")), "ext4\nkept\n");
    }
}

#[test]
fn whatever_has_taken_its_place_is_shown_by_the_overlay() {
    need!(is_root() && tier() == "container", ONLY_THERE);
    let stockade = Stockade::running();
    for replace in [
        "mkdir /home; mv /opt /home/user",
        "mkdir /home; ln -s /opt /home/user",
        "mkdir /other; mv /opt /other/user; ln -s /other /home",
    ] {
        let id = stockade.create(&[]);
        as_root(&stockade, &id, "echo own > /home/user/file; mkdir -p /opt/mark");
        let before = as_root(&stockade, &id, "find /opt/ -printf '%P\n' | sort");
        as_root(&stockade, &id, &format!("python3 -c 'import os; os.rename(\"/home\", \"/old\")'; {replace}"));
        stockade.ok(&["stop", &id]);
        let look = format!("{KIND}; cat /old/user/file; find /home/user/ -printf '%P\n' | sort");
        assert_eq!(as_root(&stockade, &id, &look), format!("overlay\nown\n{before}"), "{replace}");
    }
}

#[test]
fn a_folder_that_another_tier_has_moved_there_is_whole_in_a_container() {
    need!(tier() != "container", "it takes a tier with a kernel of its own");
    let stockade = Stockade::running();
    stockade.ok(&["snapshot", "create", &stockade.create(&["--tier", "container"]), "--name", "one"]);
    let id = stockade.create(&["--template", "one", "--tier", &tier()]);
    let listing = as_root(&stockade, &id, "mv /etc/ssl /home/user; find /home/user | sort");
    assert!(listing.lines().count() > 2, "{listing}");
    stockade.ok(&["snapshot", "create", &id, "--name", "two"]);
    let back = stockade.create(&["--template", "two", "--tier", "container"]);
    assert_eq!(as_root(&stockade, &back, "find /home/user | sort"), listing);
}
