//! Which images the runtime has, asked no more often than it matters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::Client;
use crate::convert::ImageConfig;

#[derive(Default)]
pub(crate) struct Images {
    pub(crate) present: BTreeMap<String, bool>,
    pub(crate) configs: BTreeMap<String, ImageConfig>,
    all_checked: Option<Instant>,
}

impl Images {
    /// A missing image is asked for every time, since a pull may end at any moment. One that was
    /// present is asked for again after `max_age`. `wanted` says whether its configuration matters.
    pub(crate) async fn refresh(
        &mut self,
        client: &Client,
        wanted: &BTreeMap<&str, bool>,
        max_age: Duration,
    ) {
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
            let present = client.has_image(image).await.ok();
            let ask_config = *needs_config && present == Some(true);
            let config =
                if ask_config { client.image_config(image).await.ok().flatten() } else { None };
            ((*image).to_owned(), present, config)
        });
        for (image, present, config) in join_all(answers).await {
            self.configs.extend(config.map(|config| (image.clone(), config)));
            match present {
                Some(present) => drop(self.present.insert(image, present)),
                None => drop(self.present.remove(&image)),
            }
        }
    }
}
