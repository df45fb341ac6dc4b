//! The gRPC health check, `grpc.health.v1.Health/Check`.

use anyhow::{Result, anyhow, ensure};
use http::uri::PathAndQuery;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;

pub const METHOD: &str = "/grpc.health.v1.Health/Check";
pub const SERVING: i32 = 1;

#[derive(prost::Message)]
pub struct Question {
    #[prost(string, tag = "1")]
    pub service: String,
}

#[derive(prost::Message)]
pub struct Health {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

pub async fn check(authority: &str, service: String) -> Result<()> {
    let connecting = async {
        let channel = Endpoint::from_shared(format!("http://{authority}"))?.connect().await?;
        let mut client = tonic::client::Grpc::new(channel);
        client.ready().await.map(|()| client)
    };
    let mut client = connecting.await.map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
    let question = tonic::Request::new(Question { service });
    let reply = client.unary(question, PathAndQuery::from_static(METHOD), ProstCodec::<_, Health>::default()).await;
    let health = reply.map_err(|status| anyhow!("gRPC status {:?}", status.code()))?;
    ensure!(health.get_ref().status == SERVING, "the service is not serving");
    Ok(())
}
