//! Starts the state machine.

use aws_config::SdkConfig;
use datapump_model::Result;

use crate::config::require_region;
use crate::failure::Failure;

/// Gives the execution's ARN, or None if one of this name was started before: a name is used once,
/// so a request that arrives twice runs once. It has up to 80 letters, digits, `-` and `_`.
pub async fn start_execution(
    config: &SdkConfig,
    state_machine_arn: &str,
    name: &str,
    input_json: &str,
) -> Result<Option<String>> {
    require_region(config)?;
    let request = aws_sdk_sfn::Client::new(config).start_execution().state_machine_arn(state_machine_arn);
    match request.name(name).input(input_json).send().await.map_err(Failure::from) {
        Ok(started) => Ok(Some(started.execution_arn)),
        Err(failure) if failure.code == "ExecutionAlreadyExists" => Ok(None),
        Err(failure) => Err(failure.error.within(format!("starting {state_machine_arn}"))),
    }
}
