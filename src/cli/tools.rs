//! `baton tools`: a gateway's tools, for people or for a model's API.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::exit::{Exit, Failure};
use super::gateway::{self, MESSAGE_LIMIT};
use super::output::{note, one_line, say_json, say_table};
use crate::proto::tool_service_client::ToolServiceClient;
use crate::proto::{ListToolsRequest, Tool};
use crate::tools::ToolFormat;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print one JSON list of definitions, ready for this API
    #[arg(long, value_parser = PossibleValuesParser::new(ToolFormat::NAMES).try_map(|name| name.parse::<ToolFormat>()))]
    format: Option<ToolFormat>,
    /// Print the definitions in strict form, which the API makes its model keep to
    #[arg(long, requires = "format")]
    strict: bool,
    /// Print each tool as one line of JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let mut client = ToolServiceClient::new(gateway.channel.clone()).max_decoding_message_size(MESSAGE_LIMIT);
    let (mut request, mut tools) = (ListToolsRequest::default(), Vec::new());
    loop {
        let page = client.list_tools(gateway.request(request.clone())).await?.into_inner();
        tools.extend(page.tools);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if let Some(format) = args.format {
        let define = if args.strict { ToolFormat::define_strict } else { ToolFormat::define };
        say_json(&tools.iter().map(|tool| define(format, tool)).collect::<Vec<_>>())?;
    } else if args.json {
        tools.iter().try_for_each(say_json)?;
    } else if tools.is_empty() {
        note("The gateway has no tools that you may use. Add an agent with `baton serve --agent NAME=URL`.");
    } else {
        say_table(["NAME", "AGENT", "ABOUT"], tools.iter().map(row).collect())?;
    }
    Ok(Exit::Success)
}

fn row(tool: &Tool) -> [String; 3] {
    [tool.name.as_str(), if tool.agent.is_empty() { "-" } else { &tool.agent }, &tool.description].map(one_line)
}
