//! `baton.v1.QuestionService`.

use tonic::{Request, Response, Result};

use super::metering::reply;
use super::{Door, caller_of, split};
use crate::proto::question_service_server::QuestionService;
use crate::proto::{
    AnswerQuestionRequest, Delegation, ListQuestionsRequest, ListQuestionsResponse, WithdrawQuestionRequest,
};

#[tonic::async_trait]
impl QuestionService for Door {
    async fn list_questions(&self, request: Request<ListQuestionsRequest>) -> Result<Response<ListQuestionsResponse>> {
        Ok(self.engine.questions().list(&caller_of(&request), request.into_inner()).await?.into())
    }

    async fn answer_question(&self, request: Request<AnswerQuestionRequest>) -> Result<Response<Delegation>> {
        let (origin, request) = split(request);
        Ok(reply(self.engine.questions().answer(origin, request).await?))
    }

    async fn withdraw_question(&self, request: Request<WithdrawQuestionRequest>) -> Result<Response<Delegation>> {
        Ok(self.engine.questions().withdraw(&caller_of(&request), &request.get_ref().id).await?.into())
    }
}
