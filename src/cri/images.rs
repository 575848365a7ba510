//! Which images the runtime has, asked no more often than it matters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::{join, join_all};

use super::Client;
use crate::convert::ImageConfig;

/// Only a restart changes the runtime's configuration.
const RECHECK_RUNTIME: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Images {
    pub(crate) present: BTreeMap<String, bool>,
    pub(crate) configs: BTreeMap<String, ImageConfig>,
    /// Of those that are present.
    pub(crate) ids: BTreeMap<String, String>,
    /// The image of every pod's sandbox, if the runtime tells.
    pub(crate) sandbox: Option<String>,
    pub(crate) is_cri_o: bool,
    all_checked: Option<Instant>,
    runtime_checked: Option<Instant>,
}

impl Images {
    /// A missing image is asked for every time, since a pull may end at any moment. One that was
    /// present is asked for again after `max_age`. `wanted` says whether its configuration matters.
    /// The sandbox's image is always wanted.
    pub(crate) async fn refresh(
        &mut self,
        client: &Client,
        wanted: BTreeMap<&str, bool>,
        max_age: Duration,
    ) {
        let recheck = if self.sandbox.is_some() { RECHECK_RUNTIME } else { max_age };
        if self.runtime_checked.is_none_or(|checked| checked.elapsed() >= recheck) {
            self.runtime_checked = Some(Instant::now());
            let (name, sandbox) = join(client.runtime_name(), client.sandbox_image()).await;
            self.is_cri_o = name.map_or(self.is_cri_o, |name| name == "cri-o");
            self.sandbox = sandbox.ok().flatten().or(self.sandbox.take());
        }
        let sandbox = self.sandbox.clone();
        let wanted: BTreeMap<_, _> =
            sandbox.iter().map(|image| (image.as_str(), false)).chain(wanted).collect();
        self.ids.retain(|image, _| wanted.contains_key(image.as_str()));
        self.present.retain(|image, _| wanted.contains_key(image.as_str()));
        self.configs.retain(|image, _| wanted.contains_key(image.as_str()));
        let is_stale = self.all_checked.is_none_or(|checked| checked.elapsed() >= max_age);
        if is_stale {
            self.all_checked = Some(Instant::now());
        }
        let due: BTreeSet<_> = (wanted.iter())
            .filter(|(image, needs_config)| {
                let lacks_config = **needs_config && !self.configs.contains_key(**image);
                is_stale || lacks_config || self.present.get(**image) != Some(&true)
            })
            .collect();
        let answers = due.into_iter().map(|(image, needs_config)| async move {
            let id = client.image_id(image).await.ok();
            let ask_config = *needs_config && matches!(id, Some(Some(_)));
            let config =
                if ask_config { client.image_config(image).await.ok().flatten() } else { None };
            ((*image).to_owned(), id, config)
        });
        for (image, id, config) in join_all(answers).await {
            self.configs.extend(config.map(|config| (image.clone(), config)));
            self.present.remove(&image);
            self.ids.remove(&image);
            self.present.extend(id.as_ref().map(|id| (image.clone(), id.is_some())));
            self.ids.extend(id.flatten().map(|id| (image, id)));
        }
    }
}
