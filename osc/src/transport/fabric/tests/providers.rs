//! What real providers do that the ones on loopback do not, on the double; and the choice between providers.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use osc_libfabric_sys::{self as sys, Library};

use super::double::{self, Entry};
use super::suite::Pair;
use super::{isolated, native_tcp, open_double};
use crate::transport::fabric::limits::MAX_MESSAGE;
use crate::transport::fabric::wishes::Wishes;
use crate::transport::fabric::{open, open_best, select};
use crate::transport::link::{Link, Message, Suspect};
use crate::{Error, Result};

/// The provider that is taken from these, and the warning that comes with it.
fn choose(entries: &[Entry], wishes: &Wishes) -> (String, Option<String>) {
    double::world().entries = entries.to_vec();
    let (link, warning) = open_best(&double::LIBRARY, wishes).unwrap();
    (link.name().into(), warning)
}

#[test]
fn efa_s_fabric_of_short_messages_is_passed_over_without_a_warning() {
    isolated(&[], || {
        let entries = [Entry { fabric: c"efa-direct", ..Entry::of(c"efa") }, Entry::of(c"efa")];
        assert_eq!(choose(&entries, &Wishes::default()), ("efa".into(), None));
        assert_eq!(double::world().opened, [c"efa"]);
    });
}

#[test]
fn local_registration_is_taken_on_only_where_it_is_demanded_or_helps() {
    isolated(&[], || {
        let registers_locally = |provider, demands| {
            double::world().entries = vec![Entry { adopts: sys::FI_MR_LOCAL, ..Entry::of(provider) }];
            double::world().mr_mode = demands;
            let offers = select::offers(&double::LIBRARY, &Wishes::default()).unwrap();
            Vec::from_iter(offers.iter().map(|offer| offer.modes.local))
        };
        assert_eq!(registers_locally(c"efa", 0), [false]);
        assert_eq!(registers_locally(c"efa", sys::FI_MR_LOCAL), [true]);
        assert_eq!(registers_locally(c"verbs;ofi_rxm", 0), [true]);
    });
}

/// The longest message on a provider of this name.
fn max_message(provider: &'static CStr) -> Result<usize> {
    double::world().entries = vec![Entry::of(provider)];
    Ok(open_double()?.max_message())
}

#[test]
fn a_message_fits_one_of_rxm_s_buffers() {
    isolated(&[], || {
        assert_eq!([c"verbs;ofi_rxm", c"tcp;ofi_rxm", c"tcp"].map(max_message), [16384, 16384, MAX_MESSAGE].map(Ok));
    });
}

#[test]
fn larger_buffers_for_rxm_allow_longer_messages() {
    isolated(&[("FI_OFI_RXM_BUFFER_SIZE", "131072")], || assert_eq!(max_message(c"verbs;ofi_rxm"), Ok(MAX_MESSAGE)));
}

#[test]
fn rxm_is_refused_if_its_buffers_are_too_small() {
    isolated(&[("FI_OFI_RXM_BUFFER_SIZE", "4095")], || {
        let error = max_message(c"verbs;ofi_rxm").unwrap_err().to_string();
        assert!(error.contains("verbs;ofi_rxm: FI_OFI_RXM_BUFFER_SIZE is less than 4096"), "{error}");
    });
}

#[test]
fn a_queue_of_no_stated_length_gets_a_completion_queue_that_can_exist() {
    isolated(&[], || {
        let (name, _) = choose(&[Entry { depth: usize::MAX, ..Entry::of(c"opx") }], &Wishes::default());
        assert_eq!(name, "opx");
        assert!((256..10_000).contains(&double::world().completion_depth));
    });
}

/// The double's descriptor never becomes readable, like that of psm3 while nobody polls.
#[test]
fn a_sleep_without_limit_is_only_for_providers_that_are_known_to_wake() {
    isolated(&[], || {
        let sleeps_through = |provider| {
            double::world().entries = vec![Entry::of(provider)];
            let (link, limit) = (open_double().unwrap(), Duration::from_millis(400));
            // A nap that a busy machine prolongs is not taken for a sleep.
            (0..3).all(|_| {
                let start = Instant::now();
                link.wait(limit);
                start.elapsed() >= limit
            })
        };
        assert_eq!([c"psm2", c"psm3", c"efa", c"opx", c"unheard-of"].map(sleeps_through), [false; 5]);
        assert_eq!([c"tcp", c"verbs;ofi_rxm", c"cxi"].map(sleeps_through), [true; 3]);
    });
}

/// Its first send pins its buffers, which is slow on a crowded node, and starts to connect.
#[test]
fn verbs_that_is_slow_to_reach_itself_is_taken() {
    isolated(&[], || {
        double::world().refusals = 3;
        double::world().refusal_takes = Duration::from_secs(6);
        let entries = [Entry::of(c"verbs;ofi_rxm"), Entry::of(c"tcp")];
        assert_eq!(choose(&entries, &Wishes::default()), ("verbs;ofi_rxm".into(), None));
    });
}

#[test]
fn verbs_that_never_reaches_itself_is_passed_over() {
    isolated(&[], || {
        double::world().refusals = usize::MAX;
        let (name, reason) = choose(&[Entry::of(c"verbs;ofi_rxm"), Entry::of(c"tcp")], &Wishes::default());
        assert_eq!(name, "tcp");
        assert!(reason.as_ref().is_some_and(|reason| reason.contains("no way to its own endpoint")), "{reason:?}");
    });
}

#[test]
fn hardware_that_is_passed_over_for_tcp_gives_its_reason() {
    isolated(&[], || {
        let entries = [Entry { opens: false, ..Entry::of(c"verbs;ofi_rxm") }, Entry::of(c"tcp")];
        let reason = "verbs;ofi_rxm: fi_fabric failed: injected";
        assert_eq!(choose(&entries, &Wishes::default()), ("tcp".into(), Some(reason.into())));

        // A device for which libfabric offers nothing at all.
        let class = std::env::temp_dir().join(format!("osc-devices-{}", std::process::id()));
        std::fs::create_dir(&class).unwrap();
        let wishes = Wishes { device_classes: vec![class.clone()], ..Wishes::default() };
        let without_device = choose(&entries[1..], &wishes).1;
        std::fs::create_dir(class.join("mlx5_0")).unwrap();
        let with_device = choose(&entries[1..], &wishes).1;
        let by_request = choose(&entries, &Wishes { own: vec!["tcp".into()], ..wishes }).1;
        std::fs::remove_dir_all(class).unwrap();
        assert_eq!((without_device, by_request), (None, None));
        assert!(
            with_device.unwrap().contains("the device mlx5_0; verbs needs a port that is up and has an IP address")
        );
    });
}

#[test]
fn a_send_that_fails_later_comes_back_with_the_provider_s_words() {
    isolated(&[], || {
        let pair = Pair::new(&|| open_double().unwrap());
        let to = pair.a.resolve(pair.b.address()).unwrap();
        for (code, suspect) in [(sys::FI_EIO, Suspect::ThisEnd), (libc::ECONNRESET, Suspect::Connection)] {
            double::world().send_error = code;
            assert_eq!(pair.a.send(to, Message::new(b"hello")), Ok(true));
            pair.settle();
            let [lost] = &pair.a.take_undelivered()[..] else { panic!("one message has failed") };
            assert_eq!((lost.to, &lost.message[..], lost.failure.suspect), (to, &b"hello"[..], suspect));
            let words = format!("a send failed: {} (retry count exceeded)", double::LIBRARY.describe(code));
            assert_eq!(lost.failure.error, Error::fabric(words));
        }
    });
}

#[test]
fn an_endpoint_that_cannot_hear_says_so() {
    isolated(&[], || {
        let link = open_double().unwrap();
        assert_eq!(link.fault(), None);
        double::world().poll_error = sys::FI_EIO;
        link.poll(&mut |_| {});
        assert_eq!(link.fault(), Some(Error::fabric("fi_cq_read failed: injected")));
        link.abort();
        assert_eq!(link.fault(), Some(Error::fabric("the endpoint has been closed")));
    });
}

#[test]
fn our_own_setting_overrides_the_host_s() {
    isolated(&[("FI_PROVIDER", "mlx"), ("OSC_PROVIDER", "pigeon, tcp;ofi_rxm, sockets")], || {
        assert_eq!(open().unwrap().name(), "tcp;ofi_rxm");
        assert_eq!(std::env::var("FI_PROVIDER").unwrap(), "mlx");
    });
}

#[test]
fn our_own_setting_overrides_the_host_s_after_the_host_has_started_libfabric() {
    isolated(&[("FI_PROVIDER", "sockets"), ("OSC_PROVIDER", native_tcp())], || {
        let host_s_view = || select::offers(Library::load().unwrap(), &Wishes::default()).unwrap();
        assert!(host_s_view().iter().all(|offer| offer.name == "sockets"));
        let pair = Pair::new(&|| open().unwrap());
        assert_eq!((pair.a.name(), pair.exchange(&[vec![7]])), (native_tcp(), vec![vec![7]]));
        assert!(host_s_view().iter().all(|offer| offer.name == "sockets"));
    });
}

#[test]
fn a_layered_provider_that_the_host_has_hidden_is_refused_with_the_remedy() {
    isolated(&[("FI_PROVIDER", "sockets"), ("OSC_PROVIDER", "tcp;ofi_rxm")], || {
        select::offers(Library::load().unwrap(), &Wishes::default()).unwrap();
        let error = open().err().unwrap().to_string();
        assert!(error.contains("FI_PROVIDER must list a layered provider's core too"), "{error}");
    });
}
