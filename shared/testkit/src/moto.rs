//! Stand-ins for Glue, Athena, Secrets Manager and RDS.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use aws_config::SdkConfig;
use serde_json::json;

use crate::background::wait;
use crate::script::Script;
use crate::{Rows, S3Server};

pub struct Moto {
    _supervisor: Mutex<Script>,
    endpoint: String,
}

impl Moto {
    /// The test binary's common server. Its Athena has no engine: it stores views, and lets
    /// every query succeed.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<Moto, String>> = LazyLock::new(|| Moto::start(None));
        SHARED.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Another one, whose Athena runs queries on Trino, over [`S3Server::shared`].
    pub fn with_trino() -> &'static Self {
        static SHARED: LazyLock<Result<Moto, String>> =
            LazyLock::new(|| Moto::start(Some(S3Server::shared().endpoint())));
        SHARED.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    fn start(trino_over_s3: Option<&str>) -> Result<Self, String> {
        let mut supervisor = Script::start("tools.serve");
        let endpoint = supervisor.ask(&json!({ "server": "moto", "trino_over_s3": trino_over_s3 }))?;
        Ok(Self { _supervisor: Mutex::new(supervisor), endpoint })
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The services' endpoints, to add to [`S3Server::env`] or [`crate::safe_aws_env`].
    pub fn env(&self) -> BTreeMap<String, String> {
        let variable = |service| (format!("AWS_ENDPOINT_URL_{service}"), self.endpoint.clone());
        ["GLUE", "ATHENA", "SECRETS_MANAGER", "RDS"].map(variable).into()
    }

    /// Makes a secret, or gives it a new value.
    pub fn store_secret(&self, name: &str, text: &str) {
        let client = aws_sdk_secretsmanager::Client::new(&self.sdk_config());
        if wait(client.create_secret().name(name).secret_string(text).send()).is_err() {
            wait(client.put_secret_value().secret_id(name).secret_string(text).send()).unwrap();
        }
    }

    /// Runs SQL through Athena's API, whose stand-in answers only once the query has ended.
    pub fn query(&self, sql: &str) -> Result<Rows, String> {
        let client = aws_sdk_athena::Client::new(&self.sdk_config());
        let started = wait(client.start_query_execution().query_string(sql).work_group("primary").send());
        let id = started.unwrap().query_execution_id;
        let ended = wait(client.get_query_execution().set_query_execution_id(id.clone()).send()).unwrap();
        if let Some(reason) = ended.query_execution.and_then(|query| query.status?.state_change_reason) {
            return Err(reason);
        }
        let answer = wait(client.get_query_results().set_query_execution_id(id).send()).unwrap();
        let rows = answer.result_set().unwrap().rows().iter();
        Ok(rows.map(|row| row.data().iter().map(|value| value.var_char_value.clone()).collect()).collect())
    }

    /// Settings for a client in the test's own process.
    pub fn sdk_config(&self) -> SdkConfig {
        crate::s3::sdk_config(&self.endpoint)
    }
}
