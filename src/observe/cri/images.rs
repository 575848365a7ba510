//! Which images the runtime has, asked no more often than it matters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::{join, join_all};

use super::Client;
use crate::model::Images;

/// Only a restart changes the runtime's configuration.
const RECHECK_RUNTIME: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct ImageCache {
    pub(crate) images: Images,
    all_checked: Option<Instant>,
    runtime_checked: Option<Instant>,
}

impl ImageCache {
    /// A missing image is asked for every time, since a pull may end at any moment. One that was
    /// present is asked for again after `max_age`. `wanted` says whether its configuration matters.
    /// The sandbox's image is always wanted.
    pub(crate) async fn refresh(
        &mut self,
        client: &Client,
        wanted: BTreeMap<&str, bool>,
        max_age: Duration,
    ) {
        let images = &mut self.images;
        let recheck = if images.sandbox.is_some() { RECHECK_RUNTIME } else { max_age };
        if self.runtime_checked.is_none_or(|checked| checked.elapsed() >= recheck) {
            self.runtime_checked = Some(Instant::now());
            let (name, sandbox) = join(client.runtime_name(), client.sandbox_image()).await;
            images.is_cri_o = name.map_or(images.is_cri_o, |name| name == "cri-o");
            images.sandbox = sandbox.ok().flatten().or(images.sandbox.take());
        }
        let sandbox = images.sandbox.clone();
        let wanted: BTreeMap<_, _> =
            sandbox.iter().map(|image| (image.as_str(), false)).chain(wanted).collect();
        images.ids.retain(|image, _| wanted.contains_key(image.as_str()));
        images.present.retain(|image, _| wanted.contains_key(image.as_str()));
        images.configs.retain(|image, _| wanted.contains_key(image.as_str()));
        let is_stale = self.all_checked.is_none_or(|checked| checked.elapsed() >= max_age);
        if is_stale {
            self.all_checked = Some(Instant::now());
        }
        let due: BTreeSet<_> = (wanted.iter())
            .filter(|(image, needs_config)| {
                let lacks_config = **needs_config && !images.configs.contains_key(**image);
                is_stale || lacks_config || images.present.get(**image) != Some(&true)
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
            images.configs.extend(config.map(|config| (image.clone(), config)));
            images.present.remove(&image);
            images.ids.remove(&image);
            images.present.extend(id.as_ref().map(|id| (image.clone(), id.is_some())));
            images.ids.extend(id.flatten().map(|id| (image, id)));
        }
    }
}
