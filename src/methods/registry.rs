//! The methods that `finetune.method` can name.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::shared::Schedule;
use super::{AskedSchedule, Facts, Job, Method, Shared, Trained};

/// Takes each method's section of the settings and its type. The first is the default.
macro_rules! register {
    ($($section:ident: $name:ident = $method:ty),+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum MethodName { #[default] $($name,)+ None }

        /// Every method's own settings, as a user gives them.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Sections { $($section: <$method as Method>::Asked,)+ }

        /// One method, with its own settings.
        #[derive(Serialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Recipe { $($name($method),)+ }

        impl Sections {
            pub const POSITIVE: &[&[&str]] = &[$(<$method>::POSITIVE),+];
            pub const FRACTIONS: &[&[&str]] = &[$(<$method>::FRACTIONS),+];

            /// Settles what the method of this `name` reads, and returns that with no `"auto"` in its type.
            pub fn settle(&mut self, name: MethodName, schedule: &mut AskedSchedule, facts: &Facts) -> Result<Option<(Recipe, Schedule)>> {
                let recipe = match name {
                    $(MethodName::$name => {
                        <$method>::settle(&mut self.$section, schedule, facts);
                        Recipe::$name(toml::Value::try_from(&self.$section)?.try_into()?)
                    })+
                    MethodName::None => return Ok(None),
                };
                Ok(Some((recipe, toml::Value::try_from(schedule)?.try_into()?)))
            }
        }

        impl Recipe {
            pub fn train(&self, job: &Job) -> Result<Trained> { match self { $(Self::$name(own) => own.train(job),)+ } }
            pub fn whole_images(&self) -> usize { match self { $(Self::$name(own) => own.whole_images(),)+ } }
            pub fn is_guided(&self) -> bool { match self { $(Self::$name(_) => <$method>::IS_GUIDED,)+ } }
        }
    };
}

register! {
    cure: Cure = super::cure::Cure,
    sepnet: Sepnet = super::sepnet::Sepnet,
    simgcd: Simgcd = super::simgcd::Simgcd
}

/// All the settings of some training. It serialises under their keys.
#[derive(Serialize)]
pub struct Training {
    #[serde(rename = "finetune.method")]
    pub method: MethodName,
    #[serde(flatten)]
    pub recipe: Recipe,
    #[serde(flatten)]
    pub shared: Shared,
    /// The most rows to train on.
    #[serde(rename = "finetune.images")]
    pub rows: usize,
    #[serde(rename = "finetune.trial")]
    pub trial: bool,
}
